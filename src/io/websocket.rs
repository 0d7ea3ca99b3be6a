//! The WebSocket between a sidecar and the controller.

use serde::Serialize;
use tokio_tungstenite::tungstenite::{Message, protocol::WebSocketConfig};

/// Makes a text message of JSON.
pub fn encode(message: &impl Serialize) -> Message {
    Message::text(serde_json::to_string(message).expect("the keys of these types are strings"))
}

/// The settings of either end. The buffers are small, since a controller has thousands of these
/// sockets and a sidecar has little memory.
pub fn socket_settings(largest_incoming: usize) -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(2048)
        .write_buffer_size(4096)
        .max_frame_size(Some(largest_incoming))
        .max_message_size(Some(largest_incoming))
}
