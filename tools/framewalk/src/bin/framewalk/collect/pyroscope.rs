// SPDX-License-Identifier: GPL-2.0

//! Grafana Pyroscope's `push.v1.PusherService`, in JSON.

use super::cgroups;
use crate::{cli, http};
use base64::{engine::general_purpose::STANDARD, Engine};
use framewalk::Text;
use framewalk_profile::{
    format::pprof,
    profile::{intern, label, Labels, Map, Profile, Stack},
};
use serde_json::{json, Value};
use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};
use ureq::http::{HeaderValue, Uri};

const ENDPOINT: &str = "/push.v1.PusherService/Push";
/// By default, a server takes no profile with more stacks than 4,000 or 16,000, by its version.
const MAX_STACKS: usize = 4000;
const MAX_LABEL: usize = 1024;
const MAX_CREDENTIALS: u64 = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Why a profile has not arrived.
pub struct Failure {
    pub why: String,
    /// The fault seems to be the profile's, as when the server finds that too old.
    pub is_rejection: bool,
    /// It has asked for this pause.
    pub pause: Duration,
}

impl<T: ToString> From<T> for Failure {
    fn from(why: T) -> Self {
        Self {
            why: why.to_string(),
            is_rejection: false,
            pause: Duration::ZERO,
        }
    }
}

pub struct Server {
    pub url: String,
    tenant: Option<HeaderValue>,
    credentials: Option<PathBuf>,
    agent: ureq::Agent,
}

/// The `Authorization` for what a file has: `USER:PASSWORD`, or else a token.
fn authorization(path: &Path) -> Result<HeaderValue, String> {
    let (mut text, shown) = (String::new(), Text::from(path));
    let read =
        File::open(path).and_then(|it| it.take(MAX_CREDENTIALS + 1).read_to_string(&mut text));
    let length = read.map_err(|error| format!("{shown}: {error}"))?;
    let line = text.trim_start_matches('\u{feff}').trim();
    let is_sound =
        !line.is_empty() && !line.contains(char::is_control) && length as u64 <= MAX_CREDENTIALS;
    let value = match line.contains(':') {
        true => Some(format!("Basic {}", STANDARD.encode(line))),
        false => line
            .bytes()
            .all(|it| it.is_ascii_graphic())
            .then(|| format!("Bearer {line}")),
    };
    let value = value
        .filter(|_| is_sound)
        .and_then(|it| HeaderValue::try_from(it).ok());
    value.ok_or(format!(
        "{shown} must have one line, with USER:PASSWORD or a token"
    ))
}

impl Server {
    pub fn new(url: &str, options: &cli::Collect) -> Result<Self, String> {
        let is_sound =
            |it: &Uri| matches!(it.scheme_str(), Some("http" | "https")) && it.query().is_none();
        let parsed = url.parse().ok().filter(is_sound);
        let parsed: Uri = parsed
            .ok_or("--push takes the server's address, such as https://pyroscope.example:4040")?;
        if parsed
            .authority()
            .is_some_and(|it| it.as_str().contains('@'))
        {
            return Err(
                "every user could see a password in --push; put it in a file for --credentials"
                    .into(),
            );
        }
        options
            .credentials
            .as_deref()
            .map(authorization)
            .transpose()?;
        let tenant = options
            .tenant
            .as_ref()
            .map(HeaderValue::try_from)
            .transpose();
        // A redirection would turn the request into a GET, or take it to another server.
        let client = http::client(!url.starts_with("http:"))
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(Self {
            url: url.trim_end_matches('/').trim_end_matches(ENDPOINT).into(),
            tenant: tenant.map_err(|_| "--tenant has characters that HTTP cannot carry")?,
            credentials: options.credentials.clone(),
            agent: client.timeout_global(Some(TIMEOUT)).build().new_agent(),
        })
    }

    pub fn send(&self, profile: &Profile) -> Result<(), Failure> {
        let body = json!({ "series": series(profile)? }).to_string();
        let mut request = self.agent.post(format!("{}{ENDPOINT}", self.url));
        request = request
            .content_type("application/json")
            .header("Connect-Protocol-Version", "1");
        if let Some(tenant) = &self.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        // It is read each time, so that it can be replaced.
        if let Some(path) = &self.credentials {
            request = request.header("Authorization", authorization(path)?);
        }
        let (head, body) = request.send(body)?.into_parts();
        let mut said = Vec::new();
        let _ = body.into_reader().take(300).read_to_end(&mut said);
        let pause = head
            .headers
            .get("Retry-After")
            .and_then(|it| it.to_str().ok()?.parse().ok());
        match head.status.as_u16() {
            200..300 => Ok(()),
            status => Err(Failure {
                why: format!("{} {}", head.status, Text::from(said.trim_ascii())),
                is_rejection: matches!(status, 400 | 413 | 422),
                pause: Duration::from_secs(pause.unwrap_or(0)),
            }),
        }
    }
}

/// What Pyroscope lists profiles by: the systemd service, or else the process.
fn service_name(labels: &Labels) -> &str {
    let is_contained = label(labels, "container").is_some();
    let service = label(labels, "cgroup")
        .filter(|_| !is_contained)
        .and_then(|it| cgroups::service(it));
    service
        .or(label(labels, "process").map(|it| &**it))
        .filter(|it| !it.is_empty())
        .unwrap_or("unknown")
}

/// A UUID that is the same each time that these bytes are sent.
fn id(labels: &Labels, bytes: &[u8]) -> String {
    let [high, low] = [0, 1].map(|half| {
        let mut hasher = DefaultHasher::new();
        (half, labels, bytes).hash(&mut hasher);
        hasher.finish()
    });
    uuid::Uuid::from_u64_pair(high, low).to_string()
}

/// A series for each set of labels, with the stacks that have it.
fn series(profile: &Profile) -> io::Result<Vec<Value>> {
    let mut groups = Map::<_, Vec<_>>::default();
    for (stack, amount) in &profile.stacks {
        groups
            .entry(profile.labels_of(stack))
            .or_default()
            .push((stack, *amount));
    }
    let mut series = Vec::new();
    for (labels, stacks) in groups {
        let mut samples = Vec::new();
        for stacks in stacks.chunks(MAX_STACKS) {
            let mut part = profile.emptied();
            part.labels.insert([].into());
            for &(stack, amount) in stacks {
                let frames = profile
                    .frames_of(stack)
                    .map(|it| intern(&mut part.frames, it))
                    .collect();
                part.add(
                    Stack {
                        labels: 0,
                        walk: stack.walk,
                        frames,
                    },
                    amount,
                );
            }
            let bytes = pprof::write(&part, None)?;
            samples.push(json!({ "ID": id(labels, &bytes), "rawProfile": STANDARD.encode(bytes) }));
        }
        let fixed = [
            ("__name__", "process_cpu"),
            ("service_name", service_name(labels)),
        ];
        let all = fixed
            .into_iter()
            .chain(labels.iter().map(|it| (&*it.0, &*it.1)));
        let all = all.filter(|it| !it.1.is_empty()).map(|(name, value)| {
            let end = (0..=value.len().min(MAX_LABEL)).rfind(|&it| value.is_char_boundary(it));
            json!({ "name": name, "value": value[..end.unwrap_or(0)] })
        });
        series.push(json!({ "labels": all.collect::<Vec<_>>(), "samples": samples }));
    }
    Ok(series)
}
