//! In HTTP/1 each request has a connection of its own.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    thread,
};

use super::{ATTEMPT_TIMEOUT, Kind, Ledger, Retrier, Step, compare};
use crate::harness::{Peer, backend, prepared};

fn serve(stream: TcpStream, ledger: &Ledger) -> io::Result<()> {
    ledger.count("connections".to_owned());
    let mut reader = BufReader::new(prepared(stream));
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(line) = head.first() else {
        return Ok(());
    };
    let step = Step::from_path(line.split(' ').nth(1).unwrap());
    let is_first = ledger.count(format!("runs of {step}")) == 1;
    let mut status = 413;
    if step.kind != Kind::TooLarge {
        if let Err(error) = reader.read_exact(&mut vec![0; step.upload]) {
            ledger
                .transcript
                .note(format!("server saw {step} end with {}", error.kind()));
            return Ok(());
        }
        ledger.transcript.note(step.arrival());
        status = if step.kind == Kind::Busy && is_first {
            503
        } else {
            200
        };
    }
    let is_given_up = matches!(
        step.kind,
        Kind::GivenUp | Kind::GivenUpThenBusy | Kind::Aborted
    );
    if is_given_up || step.kind == Kind::Hung && is_first {
        let end = reader.read(&mut [0]).map_err(|error| error.kind());
        ledger
            .transcript
            .note(format!("server saw {step} followed by {end:?}"));
        if step.kind != Kind::GivenUpThenBusy {
            return Ok(());
        }
        status = 503;
    }
    let response = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    reader.get_mut().write_all(response.as_bytes())
}

/// Makes one attempt, and returns its status, or `None` for no response. A timeout is 504.
fn attempt(step: Step, target: SocketAddr, retrier: Retrier, ledger: &Ledger) -> Option<u16> {
    let mut stream = prepared(TcpStream::connect(target).unwrap());
    let head = format!(
        "POST {} HTTP/1.1\r\nContent-Length: {}\r\n\r\n",
        step.path(),
        step.upload
    );
    let sent = if step.kind == Kind::Stalled {
        step.upload / 2
    } else {
        step.upload
    };
    // The server may have closed by the end of it.
    let _ = stream.write_all(&[head.into_bytes(), vec![b'x'; sent]].concat());
    if matches!(
        step.kind,
        Kind::GivenUp | Kind::GivenUpThenBusy | Kind::Aborted
    ) {
        ledger.transcript.wait_for(&step.arrival());
        if step.kind == Kind::Aborted {
            stream.abort();
            return None;
        }
        stream.fin();
    }
    if retrier == Retrier::Client {
        stream.set_read_timeout(Some(ATTEMPT_TIMEOUT)).unwrap();
    }
    let mut start = [0; 12];
    match stream.read_exact(&mut start) {
        Ok(()) => str::from_utf8(&start[9..]).unwrap().parse().ok(),
        Err(error) if error.kind() == ErrorKind::WouldBlock && retrier == Retrier::Client => {
            if step.kind == Kind::Stalled {
                stream.abort();
            }
            Some(504)
        }
        Err(_) => None,
    }
}

#[test]
fn an_http1_server_runs_what_a_client_s_own_retries_would_make_it_run() {
    let ledger = Ledger::default();
    let (listener, address) = backend();
    socket2::SockRef::from(&listener)
        .set_read_timeout(None)
        .unwrap();
    let servers_ledger = ledger.clone();
    thread::spawn(move || {
        while let Ok((stream, _)) = listener.accept() {
            let ledger = servers_ledger.clone();
            thread::spawn(move || serve(stream, &ledger));
        }
    });
    let ask = |step: Step, target, retrier| {
        let mut status = attempt(step, target, retrier, &ledger);
        if retrier == Retrier::Client && matches!(step.kind, Kind::Busy | Kind::Hung) {
            status = attempt(step, target, retrier, &ledger);
        }
        ledger
            .transcript
            .note(format!("client got {status:?} for {step}"));
    };
    compare("http", address, &ledger, |steps, target, retrier| {
        thread::scope(|scope| {
            for step in steps {
                scope.spawn(move || ask(*step, target, retrier));
            }
        });
    });
}
