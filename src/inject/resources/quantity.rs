//! Kubernetes quantities of CPU and of memory.

use serde_json::Value;

use crate::inject::json::scalar;

const KIB: f64 = 1024.;
const MIB: f64 = 1024. * KIB;
const GIB: f64 = 1024. * MIB;
const TIB: f64 = 1024. * GIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

/// Who has given a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The injector or the namespace. Such a quantity is adjusted to fit.
    Default,
    /// The pod's own annotation. Such a quantity is never changed.
    Pod,
}

/// A Kubernetes quantity, with the text that it was given in.
#[derive(Clone, Debug)]
pub struct Quantity {
    pub text: String,
    /// The quantity in cores or in bytes.
    pub amount: f64,
    pub origin: Origin,
}

/// A request or a limit that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity, such as 100m or 64Mi")]
    Malformed(String),
    #[error("{0:?} is under a megabyte; write a unit, as in 64Mi")]
    TinyMemory(String),
    #[error("{request} is above the limit, {limit}")]
    RequestAboveLimit { request: String, limit: String },
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// The limit of a sidecar that must have one, and has been given none.
    pub fn fallback_limit(self) -> Quantity {
        let amount = match self {
            Self::Cpu => 0.25,
            Self::Memory => 128. * MIB,
        };
        self.quantity(amount, f64::ceil)
    }

    /// Makes a default, rounded to whole millicores or mebibytes.
    pub fn quantity(self, amount: f64, round: fn(f64) -> f64) -> Quantity {
        let (unit, suffix) = match self {
            Self::Cpu => (1e-3, "m"),
            Self::Memory => (MIB, "Mi"),
        };
        // Without the inner rounding, the error of a division could round a whole number up.
        let units = round((amount / unit * 1e6).round() / 1e6);
        Quantity {
            text: format!("{units}{suffix}"),
            amount: units * unit,
            origin: Origin::Default,
        }
    }
}

impl Quantity {
    pub fn parse(text: &str, origin: Origin) -> Result<Self, QuantityError> {
        let Some(amount) = parse_amount(text) else {
            return Err(QuantityError::Malformed(text.to_owned()));
        };
        Ok(Self {
            text: text.to_owned(),
            amount,
            origin,
        })
    }

    /// Like [`Self::parse`], but refuses an amount so small that its unit must be a mistake, as in
    /// `64m` for `64Mi`.
    pub fn parse_memory(text: &str, origin: Origin) -> Result<Self, QuantityError> {
        let quantity = Self::parse(text, origin)?;
        if 0. < quantity.amount && quantity.amount < 1e6 {
            return Err(QuantityError::TinyMemory(text.to_owned()));
        }
        Ok(quantity)
    }

    /// Reads a quantity in a Kubernetes object. `None` if it is absent or malformed.
    pub fn from_json(value: &Value) -> Option<Self> {
        Self::parse(&scalar(value)?, Origin::Default).ok()
    }

    /// Takes the amount of `other`, unless this quantity is the pod's own.
    pub fn adjust_to(&mut self, other: &Self) {
        if self.origin == Origin::Default {
            self.text.clone_from(&other.text);
            self.amount = other.amount;
        }
    }

    /// Rises to `floor` if it is below that, unless this quantity is the pod's own.
    pub fn raise_to(&mut self, floor: &Self) {
        if self.amount < floor.amount {
            self.adjust_to(floor);
        }
    }

    /// Falls to `ceiling` if it is above that, unless this quantity is the pod's own.
    pub fn lower_to(&mut self, ceiling: &Self) {
        if self.amount > ceiling.amount {
            self.adjust_to(ceiling);
        }
    }
}

fn parse_amount(text: &str) -> Option<f64> {
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    if suffix.len() > 1 && suffix.starts_with(['e', 'E']) {
        // The suffix is an exponent, as in 1e9.
        return text.parse().ok();
    }
    let scale = match suffix {
        "m" => 1e-3,
        "" => 1.,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "T" => 1e12,
        "Ki" => KIB,
        "Mi" => MIB,
        "Gi" => GIB,
        "Ti" => TIB,
        _ => return None,
    };
    let number: f64 = text.strip_suffix(suffix)?.parse().ok()?;
    Some(number * scale)
}
