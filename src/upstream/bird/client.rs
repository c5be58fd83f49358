//! HTTP to Bird. Connections are reused, `HTTPS_PROXY` and the system's CAs are honoured, and no
//! redirect is followed, since it would carry the mail somewhere else.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use reqwest::header::{self, HeaderMap, HeaderValue};
use serde_json::Value;
use url::Url;

use super::account::Account;
use super::answer::{Response, reason};
use super::api::{Api, ReadError, Search};
use crate::clock::timestamp;
use crate::quota::{Endpoint, Report};

/// Of a reply to a send. Past it the body is ignored and the status alone counts.
const MAX_REPLY: usize = 256 * 1024;
const MAX_PAGE: usize = 8 * 1024 * 1024;
const MAX_PAGES: usize = 200;
/// Bytes a second: 128 kbit/s, which gives a 20 MB request 21 minutes.
const SLOWEST_UPLOAD: u64 = 16_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    pub name: String,
    /// Bird sends mail from it.
    pub verified: bool,
    /// It still sends, but Bird has found something wrong with it.
    pub has_warning: bool,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base_url: Url,
    messages: Url,
    timeout: Duration,
}

impl Client {
    pub fn new(account: &Account, timeout: Duration) -> anyhow::Result<Self> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", account.key.0))?;
        bearer.set_sensitive(true);
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("bird-relay/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter([(header::AUTHORIZATION, bearer)]))
            .redirect(reqwest::redirect::Policy::none())
            // Shorter than the request's, or a failure to connect would pass for a lost reply.
            .connect_timeout(CONNECT_TIMEOUT.min(timeout * 3 / 4))
            .pool_idle_timeout(Duration::from_secs(50));
        if account.is_local() {
            builder = builder.no_proxy();
        }
        if account.base_url.scheme() == "http" {
            // The sandbox must work on a machine with no CA certificates.
            builder = builder.tls_certs_only([]);
        }
        let http =
            builder.build().context("cannot set up HTTPS: are CA certificates installed?")?;
        let base_url = account.base_url.clone();
        Ok(Self { http, messages: under(&base_url, "email/messages"), base_url, timeout })
    }

    pub async fn may_read_workspace(&self) -> Result<bool, ReadError> {
        self.may_read(under(&self.base_url, "workspace"), &[]).await
    }

    pub async fn may_list_messages(&self) -> Result<bool, ReadError> {
        self.may_read(self.messages.clone(), &[("limit", "1".into())]).await
    }

    pub async fn may_list_suppressions(&self) -> Result<bool, ReadError> {
        self.may_read(self.email_url(&["suppressions"]), &[("limit", "1".into())]).await
    }

    /// A segment may be Bird's text, and stays one segment.
    pub(super) fn email_url(&self, segments: &[&str]) -> Url {
        let mut url = under(&self.base_url, "email");
        url.path_segments_mut().expect("it is an HTTP URL").extend(segments);
        url
    }

    async fn may_read(&self, url: Url, query: &[(&str, String)]) -> Result<bool, ReadError> {
        match self.get(url, query).await {
            Ok(_) => Ok(true),
            Err(ReadError::Forbidden) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn domains(&self) -> Result<Vec<Domain>, ReadError> {
        let mut domains = Vec::new();
        let collect = |item: &Value| {
            let name = item["domain"].as_str().or(item["name"].as_str())?.to_owned();
            let status = &item["capabilities"]["sending"]["status"];
            let has_warning = status == "warning";
            domains.push(Domain {
                name,
                verified: status == "verified" || has_warning,
                has_warning,
            });
            None::<()>
        };
        self.search(under(&self.base_url, "email/domains"), Vec::new(), collect).await?;
        Ok(domains)
    }

    /// Pages through a list until `pick` takes an item.
    async fn search<T>(
        &self,
        url: Url,
        mut query: Vec<(&str, String)>,
        mut pick: impl FnMut(&Value) -> Option<T>,
    ) -> Result<Option<T>, ReadError> {
        query.push(("limit", "100".into()));
        let filters = query.len();
        for _ in 0..MAX_PAGES {
            let page = self.get(url.clone(), &query).await?;
            if let Some(found) = page["data"].as_array().into_iter().flatten().find_map(&mut pick) {
                return Ok(Some(found));
            }
            let Some(cursor) = page["next_cursor"].as_str().filter(|c| !c.is_empty()) else {
                return Ok(None);
            };
            query.truncate(filters);
            query.push(("starting_after", cursor.to_owned()));
        }
        Err(ReadError::Refused(format!("the list has more than {MAX_PAGES} pages")))
    }

    async fn get(&self, url: Url, query: &[(&str, String)]) -> Result<Value, ReadError> {
        self.get_with_report(url, query).await.0
    }

    pub(super) async fn get_with_report(
        &self,
        url: Url,
        query: &[(&str, String)],
    ) -> (Result<Value, ReadError>, Report) {
        let mut reply = match self.http.get(url).query(query).timeout(self.timeout).send().await {
            Ok(reply) => reply,
            Err(error) => return (Err(ReadError::Unavailable(describe(error))), Report::default()),
        };
        let body = serde_json::from_slice::<Value>(&body(&mut reply, MAX_PAGE).await);
        let status = reply.status().as_u16();
        let why = || reason(status, body.as_ref().map_or(&Value::Null, |body| &body["error"]));
        let result = match status {
            200 => body.map_err(|_| ReadError::Unavailable("the reply is not JSON".into())),
            401 => Err(ReadError::BadKey(why())),
            403 => Err(ReadError::Forbidden),
            408 | 429 | 500.. => Err(ReadError::Unavailable(why())),
            _ => Err(ReadError::Refused(why())),
        };
        (result, report(reply.headers()))
    }
}

impl Api for Client {
    async fn send(&self, endpoint: Endpoint, idempotency_key: String, bytes: Vec<u8>) -> Response {
        let url = match endpoint {
            Endpoint::Send => self.messages.clone(),
            Endpoint::Batch => under(&self.base_url, "email/batches"),
        };
        let request = (self.http.post(url))
            .timeout(self.timeout + Duration::from_secs(bytes.len() as u64 / SLOWEST_UPLOAD))
            .header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header("idempotency-key", idempotency_key)
            .body(bytes);
        let mut reply = match request.send().await {
            Ok(reply) => reply,
            Err(error) if error.is_connect() => return Response::unreached(&describe(error)),
            Err(error) => return Response::lost(&describe(error)),
        };
        let report = report(reply.headers());
        let replay = reply.headers().get("idempotency-replay");
        let replay = replay.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"));
        let body = body(&mut reply, MAX_REPLY).await;
        Response::read(endpoint, reply.status().as_u16(), replay, report, &body)
    }

    async fn find(&self, search: Search) -> Result<Option<String>, ReadError> {
        let after = format!("{:.0}", timestamp(search.created_after));
        let query = vec![("to", search.to), ("created_after", after)];
        let wanted = search.metadata;
        let pick = |item: &Value| {
            let found = &item["metadata"];
            (found["queue_id"] == wanted.queue_id.as_str() && found["part"] == wanted.part)
                .then(|| item["id"].as_str().unwrap_or_default().chars().take(64).collect())
        };
        self.search(self.messages.clone(), query, pick).await
    }
}

fn report(headers: &HeaderMap) -> Report {
    let lines = |name| headers.get_all(name).iter().map(HeaderValue::as_bytes);
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    // Bird's own clock, so that a wrong one here does not change the wait.
    let date = text("date").and_then(|date| httpdate::parse_http_date(date).ok());
    Report::parse(
        lines("ratelimit-policy"),
        lines("ratelimit"),
        text("retry-after"),
        date.unwrap_or_else(SystemTime::now),
    )
}

fn under(base_url: &Url, path: &str) -> Url {
    let mut url = base_url.clone();
    url.set_path(&format!("{}/v1/{path}", base_url.path().trim_end_matches('/')));
    url
}

/// Empty if the body breaks off or is longer than `limit`.
async fn body(reply: &mut reqwest::Response, limit: usize) -> Vec<u8> {
    let mut body = Vec::new();
    loop {
        match reply.chunk().await {
            Ok(None) => return body,
            Ok(Some(chunk)) if body.len() + chunk.len() <= limit => body.extend_from_slice(&chunk),
            Ok(Some(_)) | Err(_) => return Vec::new(),
        }
    }
}

/// The cause, without the URL, whose query may hold an address.
fn describe(error: reqwest::Error) -> String {
    let host = error.url().and_then(Url::host_str).unwrap_or("the API").to_owned();
    let what = if error.is_connect() { "cannot connect to" } else { "no answer from" };
    let error = anyhow::Error::new(error.without_url());
    format!("{what} {host}: {}", error.root_cause())
}
