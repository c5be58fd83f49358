//! The reads of the workspace and its domains.

use axum::response::Response;
use serde_json::json;

use super::exchange::Exchange;
use super::limiter::Policy;
use super::reads::{Paging, Parsed, query, read};
use super::settings::listed;

pub const WORKSPACE: &str = "ws_00000000000000000000000001";
pub const CREATED_AT: &str = "2026-01-01T00:00:00Z";

pub async fn workspace(mut exchange: Exchange) -> Response {
    exchange.forbidden = exchange.settings.management_forbidden;
    let workspace = json!({
        "id": WORKSPACE,
        "organization_id": "org_00000000000000000000000001",
        "name": "Sandbox",
        "notification_emails": {},
        "created_at": CREATED_AT,
        "updated_at": CREATED_AT,
    });
    read(exchange, Policy::Get, |_| Ok(workspace)).await
}

pub async fn domains(mut exchange: Exchange, paging: Parsed<Paging>) -> Response {
    exchange.forbidden = exchange.settings.management_forbidden;
    read(exchange, Policy::List, |Exchange { settings, .. }| {
        let samples = ["example.com".to_owned(), "unverified.example.com".to_owned()];
        let names = if settings.domains.is_empty() { &samples[..] } else { &settings.domains };
        let others = settings.warning_domains.iter().filter(|name| !listed(names, name));
        let domain = |(index, name): (usize, &String)| {
            let status = settings.sending_status(name);
            let unset = json!({"status": "not_configured"});
            json!({
                "id": format!("dom_{index:026}"),
                "workspace_id": WORKSPACE,
                "domain": name,
                "vendor": "other",
                "status": if status == "pending" { "pending" } else { "verified" },
                "settings": {},
                "dkim": {"mode": "txt", "selector": "sandbox", "key_size": 2048},
                "capabilities": {
                    "sending": {"status": status},
                    "return_path": unset,
                    "dmarc": unset,
                    "tracking": unset,
                },
                "receiving": {"state": "disabled", "managed_elsewhere": false},
                "dns_records": [],
                "created_at": CREATED_AT,
                "updated_at": CREATED_AT,
            })
        };
        query(paging)?.page_of_all(names.iter().chain(others).enumerate().map(domain))
    })
    .await
}
