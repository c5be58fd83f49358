//! Checks that the relay could listen where it is told to. Only binds: it neither listens nor
//! connects, so it takes no client from a relay and does not hinder one that is starting.

use std::io::ErrorKind;

use super::findings::Report;
use crate::admin::control;
use crate::config::Config;
use crate::server::{front, spool_path};
use crate::spool::Purpose;

const SUBJECT: &str = "ports";

pub fn check(config: &Config, purpose: Purpose, report: &mut Report) {
    let listeners = config.listener.iter().enumerate();
    let listeners = listeners.map(|(index, it)| (format!("listener[{index}].address"), it.address));
    let page = config.http.address.map(|address| ("http.address".into(), address));
    for (key, address) in listeners.chain(page) {
        let Err(error) = front::claim(address) else { continue };
        let (place, port) = (config.place(&key), address.port());
        match error.kind() {
            // A spool that this user may not enter is reported by itself.
            ErrorKind::AddrInUse => {
                if matches!(control::connect(&spool_path(config, purpose)), Ok(None)) {
                    report.fail(
                        SUBJECT,
                        format_args!("{place}: another process has {address}"),
                        format_args!(
                            "Stop it, or use another port. `ss -ltnp` names who has {port}."
                        ),
                    );
                }
            }
            // The service has a capability that its user's shell lacks.
            ErrorKind::PermissionDenied => report.ok(
                SUBJECT,
                format_args!("{address} not tried: it needs root or CAP_NET_BIND_SERVICE"),
            ),
            _ => report.fail(
                SUBJECT,
                format_args!("{place}: cannot listen on {address}: {error}"),
                "Name an address of this machine (`ip address` lists them), or 0.0.0.0 for all.",
            ),
        }
    }
}
