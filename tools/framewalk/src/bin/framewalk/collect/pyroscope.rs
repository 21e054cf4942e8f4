// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Grafana Pyroscope's `push.v1.PusherService`, in JSON.
//!
//! The server takes or refuses each profile of a request by itself, and its answer does not say
//! which. So a request has just one.

use super::{credentials::authorization, parts::Part};
use crate::{cli, http};
use base64::{engine::general_purpose::STANDARD, Engine};
use framewalk::Text;
use serde_json::json;
use std::{io::Read, net::IpAddr, path::PathBuf, time::Duration};
use ureq::http::{HeaderValue, Uri};

const ENDPOINT: &str = "/push.v1.PusherService/Push";
const TIMEOUT: Duration = Duration::from_secs(30);
/// The requests that may be on their way at once.
pub const CONNECTIONS: usize = 8;
/// The bytes of an answer that are read, and those that are shown.
const MAX_ANSWER: u64 = 16 << 10;
const SHOWN: usize = 300;

/// What a refusal is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// No request would be taken now.
    Unavailable,
    /// The tenant sends too fast, or this part exceeds what it may ever send at once.
    RateLimit,
    /// The request is too large for the server, or for a proxy before it.
    TooLarge,
    /// The tenant has all the series that it may, and this part's is not among them.
    SeriesLimit,
    /// The server has failed, perhaps over this part alone.
    Internal,
    /// The profile's time, and so that of all its parts, is too long ago or too far ahead.
    OutOfWindow,
    /// This part is unacceptable in some other way.
    Invalid,
}

/// Why a part has not arrived.
#[derive(Debug)]
pub struct Refusal {
    pub cause: Cause,
    pub why: String,
    /// The server has asked for this pause.
    pub pause: Duration,
}

impl Refusal {
    pub fn new(cause: Cause, why: impl ToString) -> Self {
        Self {
            cause,
            why: why.to_string(),
            pause: Duration::ZERO,
        }
    }

    pub fn unavailable(why: impl ToString) -> Self {
        Self::new(Cause::Unavailable, why)
    }
}

/// Several limits share a status, and only the server's words tell them apart.
fn cause(status: u16, answer: &str) -> Cause {
    match status {
        429 if answer.contains("active series limit") => Cause::SeriesLimit,
        429 => Cause::RateLimit,
        413 => Cause::TooLarge,
        400 if answer.contains("outside of ingestion window") => Cause::OutOfWindow,
        400 if answer.contains("exceeds the size limit") => Cause::TooLarge,
        400 if answer.contains("size exceeds limit") => Cause::TooLarge,
        400 if answer.contains("exceeds the samples count limit") => Cause::TooLarge,
        400 | 422 => Cause::Invalid,
        500 => Cause::Internal,
        _ => Cause::Unavailable,
    }
}

fn is_this_machine(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// Parses the argument of `--push`. With `has_secret`, it must be safe to send that there.
fn address(url: &str, has_secret: bool) -> Result<Uri, &'static str> {
    let is_sound =
        |it: &Uri| matches!(it.scheme_str(), Some("http" | "https")) && it.query().is_none();
    let url: Uri = (url.parse().ok().filter(is_sound))
        .ok_or("--push takes the server's address, such as https://pyroscope.example:4040")?;
    if url.authority().is_some_and(|it| it.as_str().contains('@')) {
        return Err(
            "every user could see a password in --push; put it in a file for --credentials",
        );
    }
    if has_secret && url.scheme_str() == Some("http") && !is_this_machine(&url) {
        return Err(
            "over http:// the credentials would cross the network in the clear; \
            use https://, or allow that with --insecure-credentials",
        );
    }
    Ok(url)
}

pub struct Server {
    pub url: String,
    tenant: Option<HeaderValue>,
    credentials: Option<PathBuf>,
    agent: ureq::Agent,
}

impl Server {
    pub fn new(url: &str, options: &cli::Collect) -> Result<Self, String> {
        let credentials = options.credentials.clone();
        let address = address(url, credentials.is_some() && !options.insecure_credentials)?;
        credentials.as_deref().map(authorization).transpose()?;
        let tenant = options
            .tenant
            .as_ref()
            .map(HeaderValue::try_from)
            .transpose();
        // A redirection would turn the request into a GET, or take it to another server.
        let mut client = http::client(address.scheme_str() == Some("https"))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections_per_host(CONNECTIONS);
        if is_this_machine(&address) {
            // The proxy that the environment names would see the credentials.
            client = client.proxy(None);
        }
        Ok(Self {
            url: url.trim_end_matches('/').trim_end_matches(ENDPOINT).into(),
            tenant: tenant.map_err(|_| "--tenant has characters that HTTP cannot carry")?,
            credentials,
            agent: client.timeout_global(Some(TIMEOUT)).build().new_agent(),
        })
    }

    pub fn send(&self, part: &Part) -> Result<(), Refusal> {
        let labels = part.labels.iter();
        let labels = labels.map(|(name, value)| json!({ "name": name, "value": value }));
        let sample = json!({ "ID": part.uuid(), "rawProfile": STANDARD.encode(&part.pprof) });
        let body = json!({ "series": [{ "labels": Vec::from_iter(labels), "samples": [sample] }] });

        let mut request = (self.agent.post(format!("{}{ENDPOINT}", self.url)))
            .content_type("application/json")
            .header("Connect-Protocol-Version", "1");
        if let Some(tenant) = &self.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        // It is read each time, so that it can be replaced.
        if let Some(path) = &self.credentials {
            let value = authorization(path).map_err(Refusal::unavailable)?;
            request = request.header("Authorization", value);
        }
        let response = request.send(body.to_string());
        let (head, body) = response.map_err(Refusal::unavailable)?.into_parts();
        let mut answer = Vec::new();
        let _ = body.into_reader().take(MAX_ANSWER).read_to_end(&mut answer);
        if head.status.is_success() {
            return Ok(());
        }
        let pause = (head.headers.get("Retry-After")).and_then(|it| it.to_str().ok()?.parse().ok());
        let shown = Text::from(answer[..answer.len().min(SHOWN)].trim_ascii());
        Err(Refusal {
            cause: cause(head.status.as_u16(), &String::from_utf8_lossy(&answer)),
            why: format!("{} {shown}", head.status),
            pause: Duration::from_secs(pause.unwrap_or(0)),
        })
    }
}

#[cfg(test)]
#[test]
fn credentials_leave_the_machine_only_encrypted() {
    // These are only parsed.
    for url in [
        "http://pyroscope.example",
        "HTTP://192.0.2.1:4040",
        "http://127.0.0.1.example",
    ] {
        assert!(
            address(url, true).unwrap_err().contains("in the clear"),
            "{url}"
        );
        assert!(address(url, false).is_ok(), "{url}");
    }
    for url in [
        "https://pyroscope.example",
        "http://localhost:4040",
        "http://127.0.0.1",
        "http://[::1]:4040",
    ] {
        assert!(address(url, true).is_ok(), "{url}");
    }
}
