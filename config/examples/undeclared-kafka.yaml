# Services as Kafka charts often ship them: no appProtocol, and names that tell a mesh nothing.
#   portwise check --mesh osm config/examples/undeclared-kafka.yaml
apiVersion: v1
kind: Service
metadata: {name: cp-kafka}
spec:
  selector: {app: cp-kafka}
  ports:
    - {name: broker, port: 9092}
    - {name: metrics, port: 5556}
---
apiVersion: v1
kind: Service
metadata: {name: cp-zookeeper}
spec:
  selector: {app: cp-zookeeper}
  ports:
    - {name: client, port: 2181}
---
apiVersion: v1
kind: Service
metadata: {name: cp-zookeeper-headless}
spec:
  clusterIP: None
  selector: {app: cp-zookeeper}
  ports:
    - {name: server, port: 2888}
    - {name: leader-election, port: 3888}
