//! What a namespace's LimitRanges and ResourceQuotas demand of a container.

use std::cmp::Ordering;

use serde_json::Value;

use super::quantity::{Quantity, Resource};
use crate::inject::json;

/// A namespace's LimitRanges and ResourceQuotas, as the API server has them.
#[derive(Default)]
pub struct Constraints {
    pub limit_ranges: Vec<Value>,
    pub quotas: Vec<Value>,
}

/// What a namespace demands of each container, for one resource.
pub struct Bounds {
    /// Whether a quota counts limits, so that every container must have one.
    pub has_quota_on_limits: bool,
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    pub default_limit: Option<Quantity>,
    /// How many times its request a limit may be.
    pub max_ratio: Option<f64>,
}

impl Constraints {
    pub(super) fn bounds(&self, resource: Resource) -> Bounds {
        let quota_key = format!("limits.{}", resource.name());
        let counts_limits = |quota: &Value| !quota["spec"]["hard"][&quota_key].is_null();
        let for_container = |field| self.range_values("Container", field, resource);
        // A pod keeps to a ratio if each of its containers does.
        let ratios = for_container("maxLimitRequestRatio").chain(self.range_values(
            "Pod",
            "maxLimitRequestRatio",
            resource,
        ));
        Bounds {
            has_quota_on_limits: self.quotas.iter().any(counts_limits),
            min: for_container("min").max_by(by_amount),
            max: for_container("max").min_by(by_amount),
            default_limit: for_container("default").next(),
            max_ratio: ratios.min_by(by_amount).map(|ratio| ratio.amount.max(1.)),
        }
    }

    /// The value of `field` for `resource`, in each item of the LimitRanges that has this type.
    fn range_values(
        &self,
        item_type: &'static str,
        field: &'static str,
        resource: Resource,
    ) -> impl Iterator<Item = Quantity> {
        self.limit_ranges
            .iter()
            .flat_map(|range| json::items(&range["spec"]["limits"]))
            .filter(move |item| item["type"] == item_type)
            .filter_map(move |item| Quantity::from_json(&item[field][resource.name()]))
    }
}

fn by_amount(one: &Quantity, other: &Quantity) -> Ordering {
    one.amount.total_cmp(&other.amount)
}
