package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

// saturate sends as many requests as it can for a time, and prints the counts and the CPU time as
// `load run` does. A request that was sent is always finished.
func saturate(chosen options) error {
	clients, err := connect(chosen)
	if err != nil {
		return err
	}
	cpuBefore, err := cpuMicroseconds(chosen.cpuOf)
	if err != nil {
		return err
	}
	start := time.Now()
	end := start.Add(time.Duration(chosen.milliseconds) * time.Millisecond)
	var requests atomic.Int64
	var senders sync.WaitGroup
	for _, sender := range clients {
		for range chosen.streams {
			senders.Go(func() { requests.Add(sendUntil(end, sender)) })
		}
	}
	senders.Wait()
	seconds := time.Since(start).Seconds()
	cpuAfter, err := cpuMicroseconds(chosen.cpuOf)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]any{
		"requests": requests.Load(),
		"warm_up":  chosen.connections * chosen.warmUp,
		"seconds":  seconds,
		"cpu":      cpuAfter - cpuBefore,
	})
}

// sendUntil returns how many requests it has sent, which is at least one.
func sendUntil(end time.Time, sender client) int64 {
	var sent int64
	for sent == 0 || time.Now().Before(end) {
		if err := sender.request(); err != nil {
			log.Fatal(err)
		}
		sent++
	}
	return sent
}

// cpuMicroseconds returns the user and kernel time of all of these processes' threads. The kernel
// brings a thread's figure up to date when it goes to sleep, hence the pause.
func cpuMicroseconds(pids []string) (float64, error) {
	time.Sleep(time.Millisecond)
	var total float64
	for _, pid := range pids {
		threads, err := os.ReadDir(filepath.Join("/proc", pid, "task"))
		if err != nil {
			return 0, err
		}
		for _, thread := range threads {
			figures, err := os.ReadFile(filepath.Join("/proc", pid, "task", thread.Name(), "schedstat"))
			if err != nil {
				return 0, err
			}
			var nanoseconds float64
			if _, err := fmt.Sscan(string(figures), &nanoseconds); err != nil {
				return 0, err
			}
			total += nanoseconds / 1000
		}
	}
	return total, nil
}
