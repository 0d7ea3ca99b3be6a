//! How filters edit a head, in either HTTP version.

use super::request::Request;
use crate::core::catalog::route_filter::HeaderModifier;

/// The fields of a head. Names are compared in any case, and all other fields stay as they are.
pub trait Fields {
    fn names(&self) -> Vec<&str>;
    /// Removes every field of this name.
    fn remove(&mut self, name: &str);
    /// Gives the first field of this name the value, and removes the others.
    fn set(&mut self, name: &str, value: &[u8]);
    /// Adds a field after any others of this name.
    fn add(&mut self, name: &str, value: &[u8]);

    /// Applies a `RequestHeaderModifier` or a `ResponseHeaderModifier`.
    fn modify(&mut self, modifier: &HeaderModifier) {
        for name in &modifier.remove {
            self.remove(name);
        }
        for field in &modifier.set {
            self.set(&field.name, field.value.as_bytes());
        }
        for field in &modifier.add {
            self.add(&field.name, field.value.as_bytes());
        }
    }
}

/// A request that filters can change.
pub trait RequestMut: Request + Fields {
    /// Sets the path and the query.
    fn set_target(&mut self, target: &[u8]);
    fn set_host(&mut self, host: &str);
}
