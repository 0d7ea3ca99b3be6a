//! Gathers a stream's request for its mirrors.

use hyper::{HeaderMap, Request};

use super::head::RequestHead;
use crate::proxy::route::mirror::{H2Message, KeptBytes, Message, Mirror};

pub struct RequestCopy {
    mirrors: Vec<Mirror>,
    head: Request<()>,
    head_size: usize,
    pub body: KeptBytes,
}

impl RequestCopy {
    /// `None` if there is no mirror, or if the request's target is no URI.
    pub fn new(mirrors: Vec<Mirror>, head: &RequestHead) -> Option<Box<Self>> {
        if mirrors.is_empty() || head.target.is_some() {
            return None;
        }
        Some(Box::new(Self {
            mirrors,
            head: head.request.clone(),
            head_size: head.size(),
            body: KeptBytes::new(0),
        }))
    }

    /// Sends the copies, once the request has ended.
    pub fn send(self, trailers: Option<HeaderMap>) {
        let Self {
            mirrors,
            head,
            head_size,
            body,
        } = self;
        let message = Message::H2c(Box::new(H2Message {
            head,
            head_size,
            body: body.into_bytes(),
            trailers,
        }));
        for mirror in mirrors {
            mirror.send(message.clone());
        }
    }
}
