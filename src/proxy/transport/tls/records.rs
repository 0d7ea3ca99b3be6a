//! rustls' unbuffered connection, with the bytes that are on their way through it.
//!
//! Its buffered one keeps 4 KiB for as long as it lives. This keeps only what is under way.

use std::{
    io::{self, ErrorKind},
    mem,
    ops::ControlFlow::{self, Break, Continue},
};

use bytes::BytesMut;
use rustls::{
    CommonState, HandshakeKind,
    client::UnbufferedClientConnection,
    server::UnbufferedServerConnection,
    unbuffered::{
        ConnectionState, EncodeError, EncodeTlsData, InsufficientSizeError, UnbufferedStatus,
        WriteTraffic,
    },
};

/// A TLS connection with no socket.
pub struct TlsState {
    connection: Connection,
    pub(super) queues: Queues,
    /// The start of a record, or of a handshake message that spans several.
    pub(super) partial: Vec<u8>,
    /// The error that has ended the session. rustls must not be called again after one.
    failure: Option<rustls::Error>,
}

pub(super) enum Connection {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

#[derive(Default)]
pub(super) struct Queues {
    /// Decrypted bytes that the reader has not taken.
    pub plaintext: BytesMut,
    /// Records that the socket has not taken.
    pub unsent: BytesMut,
    pub has_close_notify: bool,
}

/// Takes as much of some decrypted bytes as it can, and says how much that was.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> usize;

/// What is to be encrypted.
#[derive(Clone, Copy)]
pub(super) enum Message<'a> {
    Bytes(&'a [&'a [u8]]),
    CloseNotify,
}

/// A message, and the room for its records.
struct Outgoing<'a> {
    message: Message<'a>,
    room: &'a mut [u8],
    length: Option<usize>,
}

impl TlsState {
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            queues: Queues::default(),
            partial: Vec::new(),
            failure: None,
        }
    }

    /// What the handshake has agreed on.
    pub fn common(&self) -> &CommonState {
        match &self.connection {
            Connection::Client(client) => client,
            Connection::Server(server) => server,
        }
    }

    /// Whether the handshake has resumed an earlier session.
    pub fn is_resumed(&self) -> bool {
        self.common().handshake_kind() == Some(HandshakeKind::Resumed)
    }

    /// Fails if the session has failed.
    pub(super) fn check(&self) -> io::Result<()> {
        match &self.failure {
            Some(error) => Err(io::Error::new(ErrorKind::InvalidData, error.clone())),
            None => Ok(()),
        }
    }

    /// Decrypts `records`, which begin with those of `partial`. What `sink` leaves is queued.
    pub(super) fn decrypt(&mut self, records: &mut [u8], sink: Sink) {
        let done = self.process(records, sink, None);
        self.partial = records[done..].to_vec();
    }

    /// Puts the records of `message` in `room`, and returns their length. They are to be sent after
    /// the unsent ones.
    pub(super) fn encrypt(&mut self, message: Message, room: &mut [u8]) -> io::Result<usize> {
        let mut outgoing = Outgoing {
            message,
            room,
            length: None,
        };
        let mut partial = mem::take(&mut self.partial);
        let done = self.process(&mut partial, &mut |_| 0, Some(&mut outgoing));
        partial.drain(..done);
        self.partial = partial;
        self.check()?;
        outgoing.length.ok_or(ErrorKind::BrokenPipe.into())
    }

    /// Runs rustls until it needs more records, and returns how many bytes it is done with.
    fn process(
        &mut self,
        records: &mut [u8],
        sink: Sink,
        mut outgoing: Option<&mut Outgoing>,
    ) -> usize {
        let mut done = 0;
        // A failure leaves an alert, which tells the peer why.
        while self.failure.is_none() || self.common().wants_write() {
            let rest = &mut records[done..];
            let outgoing = outgoing.as_deref_mut();
            let (discard, next) = match &mut self.connection {
                Connection::Client(client) => {
                    self.queues
                        .step(client.process_tls_records(rest), sink, outgoing)
                }
                Connection::Server(server) => {
                    self.queues
                        .step(server.process_tls_records(rest), sink, outgoing)
                }
            };
            done = records.len().min(done + discard);
            match next {
                Ok(Continue(())) => {}
                Ok(Break(())) => break,
                Err(_) if self.failure.is_some() => break,
                Err(error) => self.failure = Some(error),
            }
        }
        done
    }
}

impl Queues {
    /// Does what rustls asks for, and also returns how many bytes rustls is done with.
    fn step<Data>(
        &mut self,
        status: UnbufferedStatus<Data>,
        sink: Sink,
        outgoing: Option<&mut Outgoing>,
    ) -> (usize, Result<ControlFlow<()>, rustls::Error>) {
        let mut discard = status.discard;
        let next = status.state.and_then(|state| {
            match state {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        discard += record.discard;
                        let taken = if self.plaintext.is_empty() {
                            sink(record.payload)
                        } else {
                            0
                        };
                        self.plaintext.extend_from_slice(&record.payload[taken..]);
                    }
                }
                ConnectionState::EncodeTlsData(data) => self.encode(data)?,
                ConnectionState::TransmitTlsData(data) => data.done(),
                ConnectionState::PeerClosed => self.has_close_notify = true,
                ConnectionState::WriteTraffic(traffic) => {
                    if let Some(outgoing) = outgoing {
                        outgoing.encrypt(traffic)?;
                    }
                    return Ok(Break(()));
                }
                _ => return Ok(Break(())),
            }
            Ok(Continue(()))
        });
        (discard, next)
    }

    /// Queues a record of rustls' own.
    fn encode<Data>(&mut self, mut data: EncodeTlsData<Data>) -> Result<(), rustls::Error> {
        let start = self.unsent.len();
        if let Err(EncodeError::InsufficientSize(InsufficientSizeError { required_size })) =
            data.encode(&mut [])
        {
            self.unsent.resize(start + required_size, 0);
            data.encode(&mut self.unsent[start..])
                .map_err(|_| rustls::Error::EncryptError)?;
        }
        Ok(())
    }
}

impl Outgoing<'_> {
    fn encrypt<Data>(&mut self, mut traffic: WriteTraffic<Data>) -> Result<(), rustls::Error> {
        let length = match self.message {
            Message::CloseNotify => traffic.queue_close_notify(self.room),
            Message::Bytes(parts) => parts.iter().try_fold(0, |length, part| {
                let added = traffic.encrypt(part, &mut self.room[length..])?;
                Ok(length + added)
            }),
        };
        self.length = Some(length.map_err(|_| rustls::Error::EncryptError)?);
        Ok(())
    }
}
