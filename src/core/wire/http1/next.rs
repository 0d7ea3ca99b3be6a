//! Decides what becomes of a balanced connection's upstream when its next request has come.

use super::PendingRequest;

/// What to do with a [held request](PendingRequest).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Send the request on the current upstream.
    Reuse,
    /// Hold the request until the current upstream has answered the earlier ones, and decide again.
    AwaitResponses,
    /// Choose an endpoint for the request, which may turn out to be the current one.
    Switch,
    /// Answer the request in the proxy.
    Respond,
    /// End the connection, on which no exchange was to follow.
    Close,
}

/// The connection's upstream, as seen from the backend that the request is routed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CurrentUpstream {
    /// The connection has no upstream.
    None,
    /// The upstream leads to another backend, or the request has no backend.
    OtherBackend,
    /// The upstream leads to the request's backend, but to an endpoint that takes no new requests.
    Unlisted,
    /// The upstream leads to an endpoint of the request's backend that takes new requests.
    Listed,
}

/// Where a request's route leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteTarget {
    Backend,
    /// To a backend, under a rule that follows the exchange to its end, so that it is not
    /// pipelined.
    Followed,
    /// To an answer of the proxy's own, such as a 404 where no rule matches.
    LocalReply,
}

/// Decides the next step for a held request.
pub fn next(request: PendingRequest, current: CurrentUpstream, route: RouteTarget) -> Next {
    if must_stay_on_upstream(request, current, route) {
        return Next::Reuse;
    }
    if !request.is_settled {
        return Next::AwaitResponses;
    }
    if request.affinity.closes && current != CurrentUpstream::None {
        return Next::Close;
    }
    match route {
        RouteTarget::Backend | RouteTarget::Followed => Next::Switch,
        RouteTarget::LocalReply => Next::Respond,
    }
}

/// Whether the request must go where the ones before it went, and so is not balanced.
fn must_stay_on_upstream(
    request: PendingRequest,
    current: CurrentUpstream,
    route: RouteTarget,
) -> bool {
    let affinity = request.affinity;
    let is_pipelined = !request.is_settled;
    if route == RouteTarget::LocalReply {
        return false;
    }
    if route == RouteTarget::Followed && (affinity.closes || is_pipelined) {
        return false;
    }
    match current {
        // A server should ignore what follows a `Connection: close`, but some do not. So not even
        // then may it get a request that is routed elsewhere.
        CurrentUpstream::None | CurrentUpstream::OtherBackend => false,
        CurrentUpstream::Unlisted => affinity.closes || affinity.authenticates,
        // Pipelined requests stay together, so that their responses come in order.
        CurrentUpstream::Listed => affinity.closes || affinity.authenticates || is_pipelined,
    }
}

#[cfg(test)]
mod tests {
    use Next::*;
    use RouteTarget::*;

    use super::*;
    use crate::core::wire::http1::head::ConnectionAffinity;

    #[test]
    fn each_case_has_its_next_step() {
        let settled = PendingRequest {
            head_length: 0,
            is_bodiless: false,
            is_last: false,
            expects_continue: false,
            offers_switch: false,
            affinity: ConnectionAffinity::default(),
            is_settled: true,
        };
        let pipelined = PendingRequest {
            is_settled: false,
            ..settled
        };
        let after_close = PendingRequest {
            affinity: ConnectionAffinity {
                closes: true,
                authenticates: false,
            },
            ..settled
        };
        let ntlm = PendingRequest {
            affinity: ConnectionAffinity {
                closes: false,
                authenticates: true,
            },
            ..settled
        };
        for (request, current, route, expected) in [
            (settled, CurrentUpstream::None, Backend, Switch),
            (settled, CurrentUpstream::None, LocalReply, Respond),
            (settled, CurrentUpstream::Listed, Backend, Switch),
            (settled, CurrentUpstream::Unlisted, Backend, Switch),
            (settled, CurrentUpstream::OtherBackend, Backend, Switch),
            (settled, CurrentUpstream::OtherBackend, LocalReply, Respond),
            (pipelined, CurrentUpstream::Listed, Backend, Reuse),
            (
                pipelined,
                CurrentUpstream::Unlisted,
                Backend,
                AwaitResponses,
            ),
            (
                pipelined,
                CurrentUpstream::OtherBackend,
                Backend,
                AwaitResponses,
            ),
            (
                pipelined,
                CurrentUpstream::OtherBackend,
                LocalReply,
                AwaitResponses,
            ),
            (after_close, CurrentUpstream::Listed, Backend, Reuse),
            (
                after_close,
                CurrentUpstream::OtherBackend,
                LocalReply,
                Close,
            ),
            (after_close, CurrentUpstream::OtherBackend, Backend, Close),
            (after_close, CurrentUpstream::Listed, Followed, Close),
            (pipelined, CurrentUpstream::Listed, Followed, AwaitResponses),
            (ntlm, CurrentUpstream::Listed, Followed, Reuse),
            (ntlm, CurrentUpstream::Listed, Backend, Reuse),
            (ntlm, CurrentUpstream::Unlisted, Backend, Reuse),
            (ntlm, CurrentUpstream::OtherBackend, Backend, Switch),
            (ntlm, CurrentUpstream::OtherBackend, LocalReply, Respond),
        ] {
            assert_eq!(
                next(request, current, route),
                expected,
                "{request:?} {current:?} {route:?}"
            );
        }
    }
}
