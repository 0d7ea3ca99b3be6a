//! Adjusts the sidecar's default requests and limits until its namespace will admit the pod.

use serde_json::{Value, json};

use super::{
    constraints::{Bounds, Constraints},
    qos::is_guaranteed_pod,
    quantity::{Origin, Quantity, QuantityError, Resource},
};

/// The `resources` of each injected container.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub cpu: Requirement,
    pub memory: Requirement,
}

/// The request and the limit for one resource.
#[derive(Clone, Debug, Default)]
pub struct Requirement {
    pub request: Option<Quantity>,
    pub limit: Option<Quantity>,
}

impl Resources {
    /// Changes the defaults so that the namespace admits the pod, and a Guaranteed one stays so.
    pub fn fit(&mut self, spec: &Value, constraints: &Constraints) {
        let is_guaranteed = is_guaranteed_pod(spec);
        for resource in Resource::ALL {
            let bounds = constraints.bounds(resource);
            let requirement = match resource {
                Resource::Cpu => &mut self.cpu,
                Resource::Memory => &mut self.memory,
            };
            if is_guaranteed {
                requirement.make_guaranteed(resource, &bounds);
            } else {
                requirement.keep_within(resource, &bounds);
            }
        }
    }

    pub fn to_json(&self) -> Value {
        let mut resources = json!({});
        for (name, requirement) in [("cpu", &self.cpu), ("memory", &self.memory)] {
            if let Some(request) = &requirement.request {
                resources["requests"][name] = request.text.clone().into();
            }
            if let Some(limit) = &requirement.limit {
                resources["limits"][name] = limit.text.clone().into();
            }
        }
        resources
    }
}

impl Requirement {
    /// Where the request is above the limit, adjusts the one that is only a default. Fails if both
    /// are the pod's own.
    pub fn reconcile(&mut self) -> Result<(), QuantityError> {
        let (Some(request), Some(limit)) = (&mut self.request, &mut self.limit) else {
            return Ok(());
        };
        request.lower_to(limit);
        limit.raise_to(request);
        if request.amount > limit.amount {
            return Err(QuantityError::RequestAboveLimit {
                request: request.text.clone(),
                limit: limit.text.clone(),
            });
        }
        Ok(())
    }

    /// Makes the request and the limit equal. A small request of the pod's own is left as it is,
    /// since a limit that low could kill the sidecar.
    fn make_guaranteed(&mut self, resource: Resource, bounds: &Bounds) {
        let mut limit = resource.fallback_limit();
        if let Some(default) = &bounds.default_limit {
            limit.lower_to(default);
        }
        let limit = self.raised_to_request(limit);
        let has_small_own_request = match &self.request {
            Some(request) => request.origin == Origin::Pod && request.amount < limit.amount,
            None => false,
        };
        if self.limit.is_none() && !has_small_own_request {
            self.limit = Some(limit);
        }
        self.keep_within(resource, bounds);
        if let (Some(request), Some(limit)) = (&mut self.request, &self.limit) {
            request.adjust_to(limit);
        }
    }

    fn keep_within(&mut self, resource: Resource, bounds: &Bounds) {
        if self.limit.is_none() {
            self.limit = self.limit_for_namespace(resource, bounds);
        }
        for quantity in [&mut self.request, &mut self.limit].into_iter().flatten() {
            if let Some(min) = &bounds.min {
                quantity.raise_to(min);
            }
            if let Some(max) = &bounds.max {
                quantity.lower_to(max);
            }
        }
        // What is the pod's own has been checked, and the API server has the last word on it.
        let _ = self.reconcile();
        if let Some(ratio) = bounds.max_ratio {
            self.keep_ratio(resource, ratio);
        }
    }

    /// The limit that the namespace calls for, in a sidecar that has been given none.
    fn limit_for_namespace(&self, resource: Resource, bounds: &Bounds) -> Option<Quantity> {
        let limit = if bounds.max_ratio.is_some() {
            // Under a ratio, a generous default limit would take a large request.
            resource.fallback_limit()
        } else if let Some(default) = &bounds.default_limit {
            default.clone()
        } else if bounds.has_quota_on_limits {
            resource.fallback_limit()
        } else {
            return None;
        };
        Some(self.raised_to_request(limit))
    }

    /// Raises the request until the limit is at most `ratio` times that, or else lowers the limit.
    fn keep_ratio(&mut self, resource: Resource, ratio: f64) {
        let (Some(request), Some(limit)) = (&mut self.request, &mut self.limit) else {
            return;
        };
        request.raise_to(&resource.quantity(limit.amount / ratio, f64::ceil));
        request.lower_to(limit);
        if limit.amount > request.amount * ratio * (1. + 1e-9) {
            limit.lower_to(&resource.quantity(request.amount * ratio, f64::floor));
            limit.raise_to(request);
        }
    }

    /// Returns `limit`, raised to the request. A limit that nobody has asked for must not cut down
    /// a request that somebody has.
    fn raised_to_request(&self, mut limit: Quantity) -> Quantity {
        if let Some(request) = &self.request {
            limit.raise_to(request);
        }
        limit
    }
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
        let usual = Quantity::parse("16Mi", Origin::Default).unwrap();
        let own = Quantity::parse("16Mi", Origin::Pod).unwrap();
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
                memory(own.clone(), range.clone(), quota.clone()),
                as_own,
                "{range}"
            );
        }
    }

    #[test]
    fn a_large_default_request_is_not_cut_down_to_a_limit_that_is_only_usual() {
        let large = || Quantity::parse("512Mi", Origin::Default).unwrap();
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
        resources.cpu.request = Some(Quantity::parse("10m", Origin::Default).unwrap());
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
