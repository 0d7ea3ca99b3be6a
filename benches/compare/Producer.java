import java.util.Scanner;
import org.apache.kafka.tools.ProducerPerformance;

/**
 * Runs Kafka's producer benchmark once for each line of arguments on standard input. In a new JVM,
 * the tail of its latencies would be the loading of classes.
 */
public class Producer {
    public static void main(String[] unused) throws Exception {
        var lines = new Scanner(System.in);
        while (lines.hasNextLine()) {
            ProducerPerformance.main(lines.nextLine().split(" "));
            System.out.println("finished");
        }
    }
}
