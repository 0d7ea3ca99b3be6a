//! In h2c the requests share one connection, but for those that end theirs.

use std::{future::poll_fn, net::SocketAddr, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use h2::{Reason, RecvStream, client::SendRequest, server::SendResponse};
use hyper::{Request, Response};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::{ATTEMPT_TIMEOUT, Kind, Ledger, Retrier, Step, compare};
use crate::{
    equivalence::h2c::{CONNECTION_WINDOW, H2C, dial, wait_for},
    harness::PATIENCE,
};

async fn answer(request: Request<RecvStream>, mut respond: SendResponse<Bytes>, ledger: Ledger) {
    let step = Step::from_path(request.uri().path());
    let is_first = ledger.count(format!("runs of {step}")) == 1;
    let mut body = request.into_body();
    let mut status = 413;
    if step.kind != Kind::TooLarge {
        while let Some(bytes) = body.data().await {
            if let Err(error) = bytes {
                return ledger
                    .transcript
                    .note(format!("server saw {step} end with {:?}", error.reason()));
            }
        }
        ledger.transcript.note(step.arrival());
        status = if step.kind == Kind::Busy && is_first {
            503
        } else {
            200
        };
    }
    if matches!(step.kind, Kind::GivenUp | Kind::Aborted) || step.kind == Kind::Hung && is_first {
        let _ = poll_fn(|cx| respond.poll_reset(cx)).await;
        return ledger
            .transcript
            .note(format!("server saw {step} given up"));
    }
    if step.kind == Kind::GivenUpThenBusy {
        wait_for(&ledger.transcript, format!("client got None for {step}")).await;
        // The cancellation is on its way, and this answer crosses it or follows it.
        sleep(Duration::from_millis(100)).await;
        status = 503;
    }
    let _ = respond.send_response(Response::builder().status(status).body(()).unwrap(), true);
}

async fn serve(stream: TcpStream, ledger: Ledger) -> Result<(), h2::Error> {
    ledger.count("connections".to_owned());
    let mut builder = h2::server::Builder::new();
    builder
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_local_error_reset_streams(None);
    let mut connection = builder.handshake(stream).await?;
    while let Some((request, respond)) = connection.accept().await.transpose()? {
        tokio::spawn(answer(request, respond, ledger.clone()));
    }
    Ok(())
}

/// Makes one attempt, and returns its status, or `None` for no response. A timeout is 504.
async fn attempt(
    sender: SendRequest<Bytes>,
    step: Step,
    retrier: Retrier,
    ledger: &Ledger,
) -> Option<u16> {
    let request = Request::post(format!("http://web{}", step.path()))
        .body(())
        .unwrap();
    let (response, mut upload) = sender
        .ready()
        .await
        .unwrap()
        .send_request(request, false)
        .unwrap();
    upload
        .send_data(vec![b'x'; step.upload].into(), step.kind != Kind::Stalled)
        .unwrap();
    if matches!(
        step.kind,
        Kind::GivenUp | Kind::GivenUpThenBusy | Kind::Aborted
    ) {
        wait_for(&ledger.transcript, step.arrival()).await;
        if step.kind != Kind::Aborted {
            upload.send_reset(Reason::CANCEL);
        }
        return None;
    }
    let patience = if retrier == Retrier::Client {
        ATTEMPT_TIMEOUT
    } else {
        PATIENCE
    };
    match timeout(patience, response).await {
        Ok(response) => response.ok().map(|response| response.status().as_u16()),
        Err(_) => Some(504),
    }
}

async fn play(steps: &[Step], target: SocketAddr, retrier: Retrier, ledger: &Ledger) {
    let (shared, _) = dial(target, None).await;
    let ask = async |&step: &Step| {
        let mut status;
        if step.kind == Kind::Aborted {
            let (sender, connection) = dial(target, None).await;
            status = attempt(sender, step, retrier, ledger).await;
            connection.abort();
        } else {
            status = attempt(shared.clone(), step, retrier, ledger).await;
        }
        if retrier == Retrier::Client && matches!(step.kind, Kind::Busy | Kind::Hung) {
            status = attempt(shared.clone(), step, retrier, ledger).await;
        }
        ledger
            .transcript
            .note(format!("client got {status:?} for {step}"));
    };
    timeout(PATIENCE, join_all(steps.iter().map(&ask)))
        .await
        .unwrap();
    sleep(super::AFTERMATH).await;
}

#[test]
fn an_h2c_server_runs_what_a_client_s_own_retries_would_make_it_run() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let ledger = Ledger::default();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let servers_ledger = ledger.clone();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            tokio::spawn(serve(stream, servers_ledger.clone()));
        }
    });
    compare(H2C, address, &ledger, |steps, target, retrier| {
        runtime.block_on(play(steps, target, retrier, &ledger));
    });
}
