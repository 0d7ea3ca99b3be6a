package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A turn is a series of evenly spaced requests.
type turn struct {
	// Start is when the first request is due, in nanoseconds of CLOCK_MONOTONIC. Processes share
	// that clock, so several generators can be kept out of each other's way.
	Start    int64 `json:"start"`
	Requests int   `json:"requests"`
}

// pace prints a line once it has connected. It then reads turns as JSON from standard input, and
// prints a list of each turn's latencies in microseconds. The connections stay open in between.
func pace(chosen options) error {
	clients, err := connect(chosen)
	if err != nil {
		return err
	}
	alarm, err := newTimer()
	if err != nil {
		return err
	}
	fmt.Println("connected")
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next turn
		if err := input.Decode(&next); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		latencies, err := next.send(clients, alarm, time.Second/time.Duration(chosen.rate))
		if err != nil {
			return err
		}
		if err := output.Encode(latencies); err != nil {
			return err
		}
	}
}

// send gives the requests to the connections in rotation. Each latency runs from the moment that
// its request was due, so a request that waits behind a slow one is charged for the wait.
func (t turn) send(clients []client, alarm timer, interval time.Duration) ([]int64, error) {
	due := func(number int) int64 { return t.Start + int64(number)*interval.Nanoseconds() }
	latencies := make([]int64, t.Requests)
	var queues []chan int
	var senders sync.WaitGroup
	for _, sender := range clients {
		// A queue never fills, so a slow response cannot delay the schedule.
		queue := make(chan int, t.Requests)
		queues = append(queues, queue)
		senders.Go(func() {
			for number := range queue {
				if err := sender.request(); err != nil {
					log.Fatal(err)
				}
				latencies[number] = (now() - due(number)) / 1000
			}
		})
	}
	for number := range t.Requests {
		if err := alarm.sleepUntil(due(number)); err != nil {
			return nil, err
		}
		queues[number%len(queues)] <- number
	}
	// Waiting out the last interval keeps the work that ends a turn away from its last request.
	if err := alarm.sleepUntil(due(t.Requests)); err != nil {
		return nil, err
	}
	for _, queue := range queues {
		close(queue)
	}
	senders.Wait()
	return latencies, nil
}

// A timer wakes at the kernel's precision. Go's own timers round up to a millisecond, which is
// longer than the latencies that are measured.
type timer struct {
	descriptor int
	file       *os.File
}

func newTimer() (timer, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return timer{}, err
	}
	return timer{descriptor, os.NewFile(uintptr(descriptor), "timer")}, nil
}

func (t timer) sleepUntil(nanoseconds int64) error {
	expiry := unix.ItimerSpec{Value: unix.NsecToTimespec(nanoseconds)}
	if err := unix.TimerfdSettime(t.descriptor, unix.TFD_TIMER_ABSTIME, &expiry, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}

// now reads CLOCK_MONOTONIC, in nanoseconds.
func now() int64 {
	var reading unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading); err != nil {
		log.Fatal(err)
	}
	return reading.Nano()
}
