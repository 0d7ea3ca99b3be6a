//! The sidecar's requests and limits, fitted to its pod and to its namespace.

use serde_json::{Value, json};

use super::json::{containers, scalar};

/// The limits of a sidecar that must have some, and has been given none.
const USUAL_CPU_LIMIT: f64 = 0.25;
const USUAL_MEMORY_LIMIT: f64 = 128. * 1024. * 1024.;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
}

/// A Kubernetes quantity, with the text that it was given in.
#[derive(Clone, Debug)]
pub struct Quantity {
    text: String,
    amount: f64,
    /// Whether the pod itself says so. Any other is a default, and gives way.
    is_own: bool,
}

/// The request and the limit for one resource.
#[derive(Clone, Debug, Default)]
pub struct Allowance {
    pub request: Option<Quantity>,
    pub limit: Option<Quantity>,
}

#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub cpu: Allowance,
    pub memory: Allowance,
}

/// A namespace's LimitRanges and ResourceQuotas, as the API server has them.
#[derive(Default)]
pub struct Constraints {
    pub limit_ranges: Vec<Value>,
    pub quotas: Vec<Value>,
}

/// What they ask of each container, for one resource.
#[derive(Default)]
struct Bounds {
    has_quota_on_limits: bool,
    min: Option<Quantity>,
    max: Option<Quantity>,
    default_limit: Option<Quantity>,
    max_ratio: Option<f64>,
}

impl Resource {
    const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    fn usual_limit(self) -> Quantity {
        self.quantity(
            if self == Self::Cpu {
                USUAL_CPU_LIMIT
            } else {
                USUAL_MEMORY_LIMIT
            },
            f64::ceil,
        )
    }

    /// Makes a default in whole millicores or mebibytes.
    fn quantity(self, amount: f64, round: fn(f64) -> f64) -> Quantity {
        let (unit, suffix) = if self == Self::Cpu {
            (1e-3, "m")
        } else {
            (1024. * 1024., "Mi")
        };
        // Without this, the error of a division could round a whole number up.
        let units = round((amount / unit * 1e6).round() / 1e6);
        Quantity {
            text: format!("{units}{suffix}"),
            amount: units * unit,
            is_own: false,
        }
    }
}

impl Quantity {
    /// Reads a default.
    pub fn parse(text: &str) -> Result<Self, String> {
        let digits = text
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len());
        let (number, unit) = text.split_at(digits);
        let scale = match unit {
            "m" => Some(1e-3),
            "" => Some(1.),
            _ => (1..)
                .zip([["k", "Ki"], ["M", "Mi"], ["G", "Gi"], ["T", "Ti"]])
                .find_map(|(power, units)| {
                    Some(
                        [1000f64, 1024.][units.iter().position(|known| *known == unit)?]
                            .powi(power),
                    )
                }),
        };
        let amount = match unit.strip_prefix(['e', 'E']) {
            Some(exponent) if !exponent.is_empty() => text.parse().ok(),
            _ => number
                .parse::<f64>()
                .ok()
                .zip(scale)
                .map(|(number, scale)| number * scale),
        };
        let amount =
            amount.ok_or_else(|| format!("{text:?} is not a quantity, such as 100m or 64Mi"))?;
        Ok(Self {
            text: text.to_owned(),
            amount,
            is_own: false,
        })
    }

    /// Marks it as the pod's own word.
    pub fn own(self) -> Self {
        Self {
            is_own: true,
            ..self
        }
    }

    pub fn amount(&self) -> f64 {
        self.amount
    }

    fn read(value: &Value) -> Option<Self> {
        Self::parse(&scalar(value)?).ok()
    }

    /// Takes the amount of `other`, unless it is the pod's own.
    fn give_way(&mut self, other: &Self) {
        if !self.is_own {
            *self = Self {
                is_own: false,
                ..other.clone()
            };
        }
    }

    fn raise_to(&mut self, floor: Option<&Self>) {
        if let Some(floor) = floor.filter(|floor| self.amount < floor.amount) {
            self.give_way(floor);
        }
    }

    fn lower_to(&mut self, ceiling: Option<&Self>) {
        if let Some(ceiling) = ceiling.filter(|ceiling| self.amount > ceiling.amount) {
            self.give_way(ceiling);
        }
    }
}

impl Resources {
    pub fn of(&mut self, resource: Resource) -> &mut Allowance {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }

    /// Changes the defaults so that the namespace admits the pod, and a Guaranteed one stays so.
    pub fn fit(&mut self, spec: &Value, constraints: &Constraints) {
        let is_guaranteed =
            containers(spec).all(|container| is_guaranteed(&container["resources"]));
        for resource in Resource::ALL {
            let bounds = constraints.bounds(resource);
            let allowance = self.of(resource);
            if is_guaranteed {
                allowance.make_even(resource, &bounds);
            } else {
                allowance.keep_within(resource, &bounds);
            }
        }
    }

    pub fn to_json(&self) -> Value {
        let mut all = json!({});
        for (name, allowance) in [("cpu", &self.cpu), ("memory", &self.memory)] {
            for (key, quantity) in [
                ("requests", &allowance.request),
                ("limits", &allowance.limit),
            ] {
                if let Some(quantity) = quantity {
                    all[key][name] = quantity.text.clone().into();
                }
            }
        }
        all
    }
}

impl Allowance {
    /// Where the request is above the limit, the one that is only a default gives way.
    pub fn reconcile(&mut self) -> Result<(), String> {
        let (Some(request), Some(limit)) = (&mut self.request, &mut self.limit) else {
            return Ok(());
        };
        request.lower_to(Some(limit));
        limit.raise_to(Some(request));
        if request.amount > limit.amount {
            return Err(format!(
                "{} is above the limit, {}",
                request.text, limit.text
            ));
        }
        Ok(())
    }

    /// Makes the request and the limit equal. A small request of the pod's own is left as it is,
    /// since a limit that low could kill the sidecar.
    fn make_even(&mut self, resource: Resource, bounds: &Bounds) {
        let mut usual = resource.usual_limit();
        usual.lower_to(bounds.default_limit.as_ref());
        let usual = self.above_request(usual);
        let may_be_even = self.limit.is_some()
            || self
                .request
                .as_ref()
                .is_none_or(|request| !request.is_own || request.amount >= usual.amount);
        if may_be_even {
            self.limit.get_or_insert(usual);
        }
        self.keep_within(resource, bounds);
        if let (Some(request), Some(limit)) = (&mut self.request, &self.limit) {
            request.give_way(limit);
        }
    }

    fn usual_limit(&self, resource: Resource) -> Quantity {
        self.above_request(resource.usual_limit())
    }

    /// A limit that nobody has asked for must not cut down a request that somebody has.
    fn above_request(&self, mut limit: Quantity) -> Quantity {
        limit.raise_to(self.request.as_ref());
        limit
    }

    fn keep_within(&mut self, resource: Resource, bounds: &Bounds) {
        if self.limit.is_none() {
            self.limit = match &bounds.default_limit {
                // Under a ratio, a generous limit would take a large request.
                Some(default) if bounds.max_ratio.is_none() => {
                    Some(self.above_request(default.clone()))
                }
                _ if bounds.has_quota_on_limits || bounds.max_ratio.is_some() => {
                    Some(self.usual_limit(resource))
                }
                _ => None,
            };
        }
        for quantity in [&mut self.request, &mut self.limit].into_iter().flatten() {
            quantity.raise_to(bounds.min.as_ref());
            quantity.lower_to(bounds.max.as_ref());
        }
        // What is the pod's own has been checked, and the API server has the last word on it.
        let _ = self.reconcile();
        if let (Some(request), Some(limit), Some(ratio)) =
            (&mut self.request, &mut self.limit, bounds.max_ratio)
        {
            request.raise_to(Some(&resource.quantity(limit.amount / ratio, f64::ceil)));
            request.lower_to(Some(limit));
            if limit.amount > request.amount * ratio * (1. + 1e-9) {
                limit.lower_to(Some(&resource.quantity(request.amount * ratio, f64::floor)));
                limit.raise_to(Some(request));
            }
        }
    }
}

impl Constraints {
    fn bounds(&self, resource: Resource) -> Bounds {
        let name = resource.name();
        let ranges = self
            .limit_ranges
            .iter()
            .filter_map(|range| range["spec"]["limits"].as_array());
        let items: Vec<_> = ranges.flatten().collect();
        let of_type = |kind: &'static str, key: &'static str| {
            let items = items.iter().filter(move |item| item["type"] == kind);
            items.filter_map(move |item| Quantity::read(&item[key][name]))
        };
        let all = |key| of_type("Container", key);
        let by_amount = |one: &Quantity, other: &Quantity| one.amount.total_cmp(&other.amount);
        let key = format!("limits.{name}");
        Bounds {
            has_quota_on_limits: self
                .quotas
                .iter()
                .any(|quota| !quota["spec"]["hard"][&key].is_null()),
            min: all("min").max_by(by_amount),
            max: all("max").min_by(by_amount),
            default_limit: all("default").next(),
            // A pod keeps to a ratio if each of its containers does.
            max_ratio: all("maxLimitRequestRatio")
                .chain(of_type("Pod", "maxLimitRequestRatio"))
                .min_by(by_amount)
                .map(|ratio| ratio.amount.max(1.)),
        }
    }
}

/// Whether a container has the class Guaranteed. A limit with no request stands for both.
pub fn is_guaranteed(resources: &Value) -> bool {
    Resource::ALL.iter().all(|resource| {
        let amount =
            |key: &str| Quantity::read(&resources[key][resource.name()]).map(|each| each.amount);
        amount("limits")
            .is_some_and(|limit| amount("requests").is_none_or(|request| request == limit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `REQUEST LIMIT` for the memory of a sidecar that asks for 16Mi.
    fn memory(request: Quantity, range: Value, quota: Value) -> String {
        let mut item = range;
        item["type"] = "Container".into();
        let constraints = Constraints {
            limit_ranges: vec![
                json!({"spec": {"limits": [item, {"type": "Pod", "min": {"memory": "1Gi"}}]}}),
            ],
            quotas: vec![json!({"spec": {"hard": quota}})],
        };
        let mut resources = Resources::default();
        resources.memory.request = Some(request);
        resources.fit(&json!({"containers": [{}]}), &constraints);
        let fitted = resources.to_json();
        ["requests", "limits"]
            .map(|key| fitted[key]["memory"].as_str().unwrap_or("-"))
            .join(" ")
    }

    #[test]
    fn defaults_give_way_to_the_namespace_and_a_pods_own_word_does_not() {
        let usual = Quantity::parse("16Mi").unwrap();
        let of = |amount| json!({"memory": amount});
        let none = json!({"requests.memory": "1Gi", "limits.cpu": "1"});
        let quota = json!({"limits.memory": "1Gi"});
        for (range, quota, as_default, as_own) in [
            (json!({}), &none, "16Mi -", "16Mi -"),
            (json!({}), &quota, "16Mi 128Mi", "16Mi 128Mi"),
            (json!({"min": of("32Mi")}), &none, "32Mi -", "16Mi -"),
            (json!({"min": of("1e9")}), &quota, "1e9 1e9", "16Mi 1e9"),
            (json!({"max": of("64Mi")}), &quota, "16Mi 64Mi", "16Mi 64Mi"),
            (
                json!({"default": of("1Gi")}),
                &quota,
                "16Mi 1Gi",
                "16Mi 1Gi",
            ),
            (
                json!({"default": of("1Gi"), "maxLimitRequestRatio": of("3")}),
                &none,
                "43Mi 128Mi",
                "16Mi 48Mi",
            ),
            (
                json!({"max": of("100M"), "maxLimitRequestRatio": of("1")}),
                &none,
                "100M 100M",
                "16Mi 16Mi",
            ),
        ] {
            assert_eq!(
                memory(usual.clone(), range.clone(), quota.clone()),
                as_default,
                "{range}"
            );
            assert_eq!(
                memory(usual.clone().own(), range.clone(), quota.clone()),
                as_own,
                "{range}"
            );
        }
    }

    #[test]
    fn a_large_default_request_is_not_cut_down_to_a_limit_that_is_only_usual() {
        let large = || Quantity::parse("512Mi").unwrap();
        assert_eq!(
            memory(large(), json!({}), json!({"limits.memory": "8Gi"})),
            "512Mi 512Mi"
        );
        assert_eq!(
            memory(large(), json!({"default": {"memory": "64Mi"}}), json!({})),
            "512Mi 512Mi"
        );

        let mut resources = Resources::default();
        resources.memory.request = Some(large());
        let guaranteed = json!({"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}});
        resources.fit(
            &json!({"containers": [guaranteed]}),
            &Constraints::default(),
        );
        assert_eq!(resources.to_json()["limits"]["memory"], "512Mi");
    }

    #[test]
    fn a_ratio_for_the_whole_pod_counts_too() {
        let item = json!({"type": "Pod", "maxLimitRequestRatio": {"cpu": "2"}});
        let limit_ranges = vec![json!({"spec": {"limits": [item]}})];
        let mut resources = Resources::default();
        resources.cpu.request = Some(Quantity::parse("10m").unwrap());
        resources.fit(
            &json!({"containers": [{}]}),
            &Constraints {
                limit_ranges,
                quotas: Vec::new(),
            },
        );
        assert_eq!(
            resources.to_json(),
            json!({"requests": {"cpu": "125m"}, "limits": {"cpu": "250m"}})
        );
    }
}
