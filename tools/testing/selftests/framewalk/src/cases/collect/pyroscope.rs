// SPDX-License-Identifier: GPL-2.0

//! A stand-in for Grafana Pyroscope, with the rules of its distributor, ingester and querier.

use super::pprof::Pprof;
use crate::server::Request;
use base64::{engine::general_purpose::STANDARD, Engine};
use flate2::read::GzDecoder;
use prost::Message;
use serde_json::{json, Value};
use std::{
    collections::{BTreeMap, HashSet},
    io::Read,
    time::{Instant, SystemTime},
};

const MAX_STACKS: usize = 4000;
const MAX_DEPTH: usize = 1000;
const MAX_AGE_MS: u64 = 3_600_000;

pub type Labels = BTreeMap<String, String>;
type Refusal = (u16, &'static str);

/// A profile that it has taken.
struct Ingested {
    labels: Labels,
    millisecond: u64,
    /// The functions from the outermost on, and the count of samples.
    stacks: Vec<(String, u64)>,
}

pub struct Pyroscope {
    /// What the proxy before it asks for.
    authorization: &'static str,
    /// A token bucket of unpacked bytes, which fills twice a second.
    pub burst: f64,
    spent: (f64, Instant),
    pub max_series: usize,
    ingested: Vec<Ingested>,
}

impl Pyroscope {
    /// One with the default limits.
    pub fn new(authorization: &'static str) -> Self {
        Self {
            authorization,
            burst: f64::from(2 << 20),
            spent: (0.0, Instant::now()),
            max_series: 5000,
            ingested: Vec::new(),
        }
    }

    pub fn answer(&mut self, request: &Request) -> (u16, Vec<u8>) {
        let has = |name: &str, value: &str| request.headers.get(name).is_some_and(|it| it == value);
        let result = match (&*request.method, &*request.target) {
            _ if !has("authorization", self.authorization) => Err((401, "who are you?")),
            _ if !has("x-scope-orgid", "team") => Err((401, "no org id")),
            _ if !has("content-type", "application/json") => Err((415, "")),
            ("POST", "/push.v1.PusherService/Push") => self.push(&request.body),
            _ => Err((404, "")),
        };
        match result {
            Ok(()) => (200, b"{}".into()),
            Err((status, message)) => (status, json!({ "message": message }).to_string().into()),
        }
    }

    /// Each profile is taken or refused by itself, and the answer is the first refusal.
    fn push(&mut self, body: &[u8]) -> Result<(), Refusal> {
        let profiles = parse(body).filter(|it| !it.is_empty());
        let profiles = profiles.ok_or((400, "no profiles received"))?.into_iter();
        let results: Vec<_> = profiles
            .map(|(labels, bytes)| self.ingest(labels, &bytes))
            .collect();
        results.into_iter().collect()
    }

    fn ingest(&mut self, labels: Labels, bytes: &[u8]) -> Result<(), Refusal> {
        let pprof = Pprof::decode(bytes).map_err(|_| (400, "malformed profile"))?;
        let size = bytes.len()
            + labels
                .iter()
                .map(|it| it.0.len() + it.1.len())
                .sum::<usize>();
        let refilled = self.spent.1.elapsed().as_secs_f64() * 2.0 * self.burst;
        let spent = (self.spent.0 - refilled).max(0.0) + size as f64;
        if spent > self.burst {
            return Err((429, "push rate limit exceeded"));
        }
        self.spent = (spent, Instant::now());

        let millisecond = pprof.time_nanos / 1_000_000;
        if millisecond + MAX_AGE_MS < SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 {
            return Err((400, "profile is outside of ingestion window"));
        }
        if pprof.samples.len() > MAX_STACKS {
            return Err((400, "the profile exceeds the samples count limit"));
        }
        // The real one would make more series of them.
        if pprof
            .samples
            .iter()
            .any(|it| pprof.labels(it).next().is_some())
        {
            return Err((400, "a sample has labels"));
        }
        let series: HashSet<_> = self.ingested.iter().map(|it| &it.labels).collect();
        if !series.contains(&labels) && series.len() >= self.max_series {
            return Err((429, "Maximum active series limit exceeded"));
        }
        let stacks = pprof.samples.iter().map(|sample| {
            let outermost = Vec::from_iter(pprof.functions(sample)).into_iter().rev();
            (
                Vec::from_iter(outermost.take(MAX_DEPTH)).join(";"),
                sample.values[0],
            )
        });
        let stacks = stacks.collect();
        self.ingested.push(Ingested {
            labels,
            millisecond,
            stacks,
        });
        Ok(())
    }

    /// The samples that a query finds in the series with some labels, whose stacks contain `part`.
    /// Of the profiles with the same labels and time, it keeps the first.
    pub fn query(&self, labels: &[(&str, &str)], part: &str) -> u64 {
        let mut seen = HashSet::new();
        let profiles = self.ingested.iter().filter(|it| {
            let has =
                |(name, value): &(&str, &str)| it.labels.get(*name).is_some_and(|it| it == value);
            labels.iter().all(has) && seen.insert((&it.labels, it.millisecond))
        });
        let stacks = profiles.flat_map(|it| &it.stacks);
        stacks.filter(|it| it.0.contains(part)).map(|it| it.1).sum()
    }

    /// All samples that it has taken, even twice.
    pub fn received(&self) -> u64 {
        self.ingested
            .iter()
            .flat_map(|it| &it.stacks)
            .map(|it| it.1)
            .sum()
    }
}

/// The labels and the unpacked bytes of each profile in a well-formed request.
fn parse(body: &[u8]) -> Option<Vec<(Labels, Vec<u8>)>> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let text = |value: &Value| value.as_str().filter(|it| !it.is_empty()).map(String::from);
    let mut profiles = Vec::new();
    for series in body["series"].as_array()? {
        let labels = series["labels"].as_array()?.iter();
        let labels = labels.map(|it| text(&it["name"]).zip(text(&it["value"])));
        let labels: Labels = labels.collect::<Option<_>>()?;
        labels.get("service_name")?;
        labels.get("__name__").filter(|it| *it == "process_cpu")?;
        for sample in series["samples"].as_array()? {
            text(&sample["ID"]).filter(|id| id.len() == 36)?;
            let (packed, mut bytes) = (
                STANDARD.decode(text(&sample["rawProfile"])?).ok()?,
                Vec::new(),
            );
            GzDecoder::new(&packed[..]).read_to_end(&mut bytes).ok()?;
            profiles.push((labels.clone(), bytes));
        }
    }
    Some(profiles)
}
