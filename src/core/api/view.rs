//! All that is known of one address, as a message and in `state.json`.
//!
//! Objects are decoded one at a time, so one that cannot be read does not lose the others. Its
//! absence must never let a request through that it might have stopped:
//!
//! | Unreadable | Effect |
//! |---|---|
//! | An unknown kind | It is left out |
//! | A rule's actions | That rule answers 500 |
//! | Any other part of a route | Every request to the Service is answered with 500 |
//! | A workload | No address of the view passes for one outside the mesh |
//! | A slice | kube-proxy picks the endpoint, unless that would bypass a route |
//! | The address's Service | As for a workload. If there are routes, the whole view is refused |

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize, Serializer};

use super::wire::{self, ReceivedObject, UnreadableKind};
use crate::core::catalog::{
    Gaps, Name, Object,
    http_route::{HttpRoute, Match, Parent, RouteKind, Rule},
};

/// The objects that decide for one address. A view replaces the one before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "ReceivedView")]
pub struct View {
    pub address: IpAddr,
    #[serde(serialize_with = "serialize_objects")]
    pub objects: Vec<Object>,
    /// Whether a Service's endpoints are among the objects.
    pub has_endpoints: bool,
    /// Whether an address for which no pod is among the objects belongs to no pod.
    pub has_pods: bool,
    /// Why the first of the objects that were left out in decoding could not be read.
    #[serde(skip)]
    pub decode_error: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReceivedView {
    address: IpAddr,
    objects: Vec<ReceivedObject>,
    #[serde(default)]
    has_endpoints: bool,
    #[serde(default)]
    has_pods: bool,
}

/// A view has routes, and they cannot be applied without their Service.
#[derive(Debug, thiserror::Error)]
#[error("the Service at {address} has routes, and cannot be read: {cause}")]
struct UnreadableService {
    address: IpAddr,
    cause: String,
}

impl View {
    /// The kinds of object that this view leaves out.
    pub fn gaps(&self) -> Gaps {
        Gaps {
            endpoints: !self.has_endpoints,
            pods: !self.has_pods,
        }
    }

    /// The Services whose ClusterIP this view is for.
    fn services(&self) -> impl Iterator<Item = &Name> {
        self.objects.iter().filter_map(|object| match object {
            Object::Service(service) if service.cluster_ips.contains(&self.address) => {
                Some(&service.name)
            }
            _ => None,
        })
    }

    /// Replaces the routes with one that answers every request with 500. An unreadable route may
    /// have blocked any path, and may have taken precedence over any other route.
    fn close_routes(&mut self) {
        let closed: Vec<_> = self.services().map(closed_route).collect();
        self.objects.retain(|object| !is_route(object));
        self.objects.extend(closed);
    }
}

impl TryFrom<ReceivedView> for View {
    type Error = UnreadableService;

    fn try_from(received: ReceivedView) -> Result<Self, UnreadableService> {
        let mut view = Self {
            address: received.address,
            objects: Vec::with_capacity(received.objects.len()),
            has_endpoints: received.has_endpoints,
            has_pods: received.has_pods,
            decode_error: None,
        };
        let mut lost = Vec::new();
        for object in received.objects {
            match object {
                ReceivedObject::Readable(object) => view.objects.push(object),
                ReceivedObject::Unreadable { kind, error } => {
                    lost.push(kind);
                    view.decode_error.get_or_insert_with(|| error.to_string());
                }
            }
        }

        let lost_route = lost.contains(&UnreadableKind::Route);
        let has_routes = lost_route || view.objects.iter().any(is_route);
        let lost_own_service =
            lost.contains(&UnreadableKind::Service) && view.services().next().is_none();
        if lost_own_service && has_routes {
            return Err(UnreadableService {
                address: view.address,
                cause: view.decode_error.unwrap_or_default(),
            });
        }
        if lost_route {
            view.close_routes();
        }
        if lost_own_service || lost.contains(&UnreadableKind::Workload) {
            view.has_pods = false;
        }
        if lost.contains(&UnreadableKind::Slice) && !has_routes {
            view.has_endpoints = false;
        }
        Ok(view)
    }
}

fn serialize_objects<S: Serializer>(objects: &[Object], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(objects.iter().filter_map(wire::Object::of))
}

fn is_route(object: &Object) -> bool {
    matches!(object, Object::Route(_))
}

/// A route that answers every request to `service` with 500.
fn closed_route(service: &Name) -> Object {
    let everything = Rule {
        matches: vec![Match::default()],
        ..Rule::default()
    };
    let route = HttpRoute {
        name: Name {
            name: "unreadable-route".into(),
            namespace: service.namespace.clone(),
        },
        kind: RouteKind::Http,
        uid: None,
        generation: None,
        created: None,
        parents: vec![Parent {
            service: service.clone(),
            port: None,
            port_name: None,
        }],
        rules: vec![
            everything.flawed("this sidecar cannot read a route of the Service; recreate the pod"),
        ],
        lacking: BTreeSet::new(),
        ignored_parents: BTreeSet::new(),
    };
    Object::Route(route.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::core::{
        api::{ClientMessage, ServerMessage},
        catalog::Catalog,
        model::{Peer, Plaintext},
    };

    const SESSIONS: &str = concat!(
        include_str!("../../../tests/data/protocol/1b848d4.jsonl"),
        include_str!("../../../tests/data/protocol/1b848d4-unsigned.jsonl")
    );
    /// The ClusterIP of `shop/web`, which has routes, and of `shop/kafka`, which has none.
    const WEB: &str = "10.96.0.1";
    const KAFKA: &str = "10.96.0.3";

    fn session() -> impl Iterator<Item = Value> {
        SESSIONS
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
    }

    /// Decodes the recorded view of `address`, after an `edit` of its first object of one kind. The
    /// Services that are only a route's backends are passed over.
    fn edited(
        address: &str,
        kind: &str,
        edit: impl FnOnce(&mut Value),
    ) -> serde_json::Result<View> {
        let is_wanted = |line: &Value| {
            line["message"]["type"] == "view" && line["message"]["address"] == address
        };
        let mut view = session().find(is_wanted).unwrap()["message"].take();
        let objects = view["objects"].as_array_mut().unwrap().iter_mut();
        let mut of_kind = objects.filter_map(|object| object.get_mut(kind));
        let is_backend =
            |object: &Value| object["name"][1] == "canary" || object["name"][1] == "outside";
        edit(of_kind.find(|object| !is_backend(object)).unwrap());
        serde_json::from_value(view)
    }

    fn catalog(view: &View) -> Catalog {
        let mut catalog: Catalog = view.objects.iter().cloned().collect();
        catalog.gaps = view.gaps();
        catalog
    }

    /// The rules that govern port 80 of the view's Service.
    fn rules(view: &View) -> Vec<Rule> {
        let catalog = catalog(view);
        let port = catalog.port_at((view.address, 80).into()).unwrap();
        let routes = catalog.governing_routes(port);
        routes
            .iter()
            .flat_map(|route| route.rules.clone())
            .collect()
    }

    #[test]
    fn every_recorded_message_is_written_back_byte_for_byte() {
        for line in session() {
            let recorded = line["message"].to_string();
            let written = if line["from"] == "sidecar" {
                serde_json::to_string(&serde_json::from_str::<ClientMessage>(&recorded).unwrap())
            } else {
                serde_json::to_string(&serde_json::from_str::<ServerMessage>(&recorded).unwrap())
            };
            assert_eq!(written.unwrap(), recorded);
        }
    }

    #[test]
    fn a_filter_s_query_and_fragment_are_kept() {
        let view = edited(WEB, "route", |route| {
            route["rules"][2]["filters"][1]["rewrite"]["query"] = "a=1".into();
            let redirect = &mut route["rules"][3]["filters"][0]["redirect"];
            redirect["query"] = "b=2".into();
            redirect["fragment"] = "top".into();
        });
        let written = json!(view.unwrap()).to_string();
        for part in [r#""query":"a=1""#, r#""query":"b=2","fragment":"top""#] {
            assert!(written.contains(part), "{written}");
        }
    }

    #[test]
    fn an_unknown_kind_or_field_loses_nothing_else() {
        let whole = edited(WEB, "route", |_| {}).unwrap();
        let with_field = edited(WEB, "route", |route| route["rules"][0]["later"] = 1.into());
        assert_eq!(with_field.unwrap().objects, whole.objects);

        let mut json = json!(whole);
        json["objects"]
            .as_array_mut()
            .unwrap()
            .extend([json!({"laterKind": {}}), json!(7)]);
        let view: View = serde_json::from_value(json).unwrap();
        assert_eq!(view.objects, whole.objects);
        assert_eq!(view.gaps(), Gaps::default());
        assert!(view.decode_error.unwrap().contains("laterKind"));
    }

    #[test]
    fn a_rule_with_an_unreadable_filter_answers_500_and_the_others_stand() {
        let whole = rules(&edited(WEB, "route", |_| {}).unwrap());
        let injection =
            json!({"remove": [], "add": [], "set": [{"name": "a", "value": "b\r\nc: d"}]});
        for filter in [
            json!({"laterFilter": {}}),
            json!({"requestHeaders": injection}),
        ] {
            let view = edited(WEB, "route", |route| {
                route["rules"][0]["filters"] = json!([filter])
            });
            let rules = rules(&view.unwrap());
            assert!(rules[0].flaw.is_some() && rules[0].backends.is_empty());
            assert_eq!(rules[0].matches, whole[0].matches);
            assert_eq!(rules[1..], whole[1..]);
        }
    }

    #[test]
    fn a_route_with_an_unreadable_match_closes_its_service() {
        for path in [json!({"laterPattern": "/admin"}), json!({"regex": "("})] {
            let view = edited(WEB, "route", |route| {
                route["rules"][0]["matches"][0]["path"] = path
            })
            .unwrap();
            let [only] = &rules(&view)[..] else {
                panic!("not one rule")
            };
            assert_eq!(only.matches, [Match::default()]);
            assert!(only.flaw.is_some() && view.has_endpoints);
        }
    }

    #[test]
    fn an_unreadable_pod_does_not_pass_for_one_outside_the_mesh() {
        let view = edited("10.0.0.1", "workload", |pod| pod["mesh"] = "later".into()).unwrap();
        assert!(view.gaps().pods);
        let peer = catalog(&view).peer((view.address, 8080).into());
        assert_eq!(peer, Peer::Plain(Plaintext::Unknown));
    }

    #[test]
    fn an_unreadable_slice_or_service_bypasses_no_route() {
        let spoil = |object: &mut Value| object["ports"] = "later".into();
        assert!(!edited(KAFKA, "slice", spoil).unwrap().has_endpoints);
        assert!(edited(WEB, "slice", spoil).unwrap().has_endpoints);
        assert!(!edited(KAFKA, "service", spoil).unwrap().has_pods);
        assert!(edited(WEB, "service", spoil).is_err());
    }
}
