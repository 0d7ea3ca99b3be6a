//! Decides what becomes of a balanced connection's upstream when its next request has come.

use super::PendingRequest;

/// What to do with a [held request](PendingRequest).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Send it on the current upstream.
    Reuse,
    /// Hold it until the current upstream has answered the earlier ones, and decide again.
    AwaitResponses,
    /// Choose an endpoint for it, which may turn out to be the current one.
    Switch,
    /// Answer it in the proxy.
    Respond,
    /// End the connection, on which no exchange was to follow.
    Close,
}

/// The connection's upstream, as seen from the backend that the request is routed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Current {
    None,
    /// It leads to another backend, or the request has none.
    OtherBackend,
    /// It leads to that backend, but to an endpoint that is to get no new requests.
    Unlisted,
    Listed,
}

/// Where a request's route leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Backend,
    /// To a backend, under a rule that follows the exchange to its end, so that it is not pipelined.
    Followed,
    /// To an answer of the proxy's own, such as a 404 where no rule matches.
    LocalReply,
}

pub fn next(request: PendingRequest, current: Current, route: Route) -> Next {
    let is_ending = request.ties.closes && current != Current::None;
    let is_bound = match current {
        Current::None => false,
        _ if route == Route::LocalReply => false,
        _ if route == Route::Followed && (is_ending || !request.is_settled) => false,
        Current::OtherBackend => false,
        // It is for the server to ignore what follows a `Connection: close`, but some do not. So a
        // request that is routed elsewhere must not reach it.
        _ if is_ending => true,
        Current::Unlisted => request.ties.authenticates,
        // Pipelined requests stay together, so that their responses come in order.
        Current::Listed => request.ties.authenticates || !request.is_settled,
    };
    match route {
        _ if is_bound => Next::Reuse,
        _ if !request.is_settled => Next::AwaitResponses,
        _ if is_ending => Next::Close,
        Route::Backend | Route::Followed => Next::Switch,
        Route::LocalReply => Next::Respond,
    }
}

#[cfg(test)]
mod tests {
    use Next::*;
    use Route::*;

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
            ties: ConnectionAffinity::default(),
            is_settled: true,
        };
        let pipelined = PendingRequest {
            is_settled: false,
            ..settled
        };
        let after_close = PendingRequest {
            ties: ConnectionAffinity {
                closes: true,
                authenticates: false,
            },
            ..settled
        };
        let ntlm = PendingRequest {
            ties: ConnectionAffinity {
                closes: false,
                authenticates: true,
            },
            ..settled
        };
        for (request, current, route, expected) in [
            (settled, Current::None, Backend, Switch),
            (settled, Current::None, LocalReply, Respond),
            (settled, Current::Listed, Backend, Switch),
            (settled, Current::Unlisted, Backend, Switch),
            (settled, Current::OtherBackend, Backend, Switch),
            (settled, Current::OtherBackend, LocalReply, Respond),
            (pipelined, Current::Listed, Backend, Reuse),
            (pipelined, Current::Unlisted, Backend, AwaitResponses),
            (pipelined, Current::OtherBackend, Backend, AwaitResponses),
            (pipelined, Current::OtherBackend, LocalReply, AwaitResponses),
            (after_close, Current::Listed, Backend, Reuse),
            (after_close, Current::OtherBackend, LocalReply, Close),
            (after_close, Current::OtherBackend, Backend, Close),
            (after_close, Current::Listed, Followed, Close),
            (pipelined, Current::Listed, Followed, AwaitResponses),
            (ntlm, Current::Listed, Followed, Reuse),
            (ntlm, Current::Listed, Backend, Reuse),
            (ntlm, Current::Unlisted, Backend, Reuse),
            (ntlm, Current::OtherBackend, Backend, Switch),
            (ntlm, Current::OtherBackend, LocalReply, Respond),
        ] {
            assert_eq!(
                next(request, current, route),
                expected,
                "{request:?} {current:?} {route:?}"
            );
        }
    }
}
