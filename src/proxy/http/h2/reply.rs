//! The client's side of a stream: what it is told, by the server or by the proxy.

use std::{
    net::SocketAddr,
    task::{Context, Poll},
};

use h2::{Reason, SendStream, server::SendResponse};

use super::{
    answer,
    answer::{DEADLINE_EXCEEDED, ReplyForm},
    body::{BodyPipe, Chunk},
    credit::Credit,
};
use crate::{
    core::{
        model::LocalErrorCause,
        route::{
            LocalError, LocalResponse,
            attempts::{ClientState, GRPC_UNAVAILABLE},
        },
    },
    proxy::route::{FollowedRequest, error_response},
};

pub struct ClientReply<'s> {
    pub respond: SendResponse<Chunk>,
    pub credit: Credit,
    pub download: Option<Download<'s>>,
    pub reply_form: ReplyForm,
    /// What the request's rule asks for, beyond a backend.
    pub followed: Option<Box<FollowedRequest>>,
    pub status: Option<u16>,
    pub grpc_status: Option<u8>,
}

pub struct Download<'s> {
    pub body: BodyPipe<'s>,
    pub to: SendStream<Chunk>,
}

impl ClientReply<'_> {
    pub fn new(respond: SendResponse<Chunk>, credit: Credit, reply_form: ReplyForm) -> Self {
        Self {
            respond,
            credit,
            download: None,
            reply_form,
            followed: None,
            status: None,
            grpc_status: None,
        }
    }

    /// Ready once the client has reset the stream or gone, with its code if it gave one.
    pub fn poll_reset(&mut self, cx: &mut Context) -> Poll<Option<Reason>> {
        let reset = match &mut self.download {
            Some(download) => download.to.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        };
        reset.map(Result::ok)
    }

    /// Whether the client still waits for its response.
    pub fn client_state(&mut self, cx: &mut Context) -> ClientState {
        if self.poll_reset(cx).is_ready() {
            ClientState::Gone
        } else {
            ClientState::Waiting
        }
    }

    pub fn reset(&mut self, code: Reason) {
        self.respond.send_reset(code);
    }

    pub fn respond(&mut self, response: &LocalResponse) {
        let (status, grpc_status) = answer::respond(&mut self.respond, response, self.reply_form);
        self.status = Some(status);
        self.grpc_status = grpc_status;
    }

    /// Whether the whole response has been passed on.
    pub fn is_complete(&self) -> bool {
        matches!(&self.download, Some(download) if download.body.is_over())
    }

    /// Ends a response that has begun, and whose time is up.
    pub fn time_out(&mut self, why: &str) {
        match &mut self.download {
            Some(download) if self.reply_form.is_grpc => {
                self.grpc_status = Some(DEADLINE_EXCEEDED);
                let _ = download
                    .to
                    .send_trailers(answer::grpc_trailers(DEADLINE_EXCEEDED, why));
            }
            _ => self.reset(Reason::CANCEL),
        }
    }

    /// Tells the client that the upstream has broken off. Returns the code to reset the stream
    /// with, unless gRPC has a better way. REFUSED_STREAM lets the client send it again itself.
    pub fn pass_on(&mut self, error: &h2::Error, endpoint: SocketAddr) -> Option<Reason> {
        match remote_reason(error) {
            Some(code) if error.is_reset() => return Some(code),
            Some(_) if self.status.is_none() => return Some(Reason::REFUSED_STREAM),
            _ if !self.reply_form.is_grpc => return Some(Reason::INTERNAL_ERROR),
            _ => self.grpc_status = Some(GRPC_UNAVAILABLE),
        }
        let why = format!("lost the connection to {endpoint}: {error}");
        match &mut self.download {
            Some(download) => {
                _ = download
                    .to
                    .send_trailers(answer::grpc_trailers(GRPC_UNAVAILABLE, &why))
            }
            None => {
                let error = LocalError {
                    cause: LocalErrorCause::Unreachable,
                    why,
                };
                let response = error_response(error, self.followed.as_deref());
                answer::respond(&mut self.respond, &response, self.reply_form);
            }
        }
        None
    }
}

/// The code of `error`, if the peer has sent it.
pub fn remote_reason(error: &h2::Error) -> Option<Reason> {
    if error.is_remote() {
        error.reason()
    } else {
        None
    }
}
