// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A part of a recording, as `perf report --time` takes it.

use std::{ops::Range, str::FromStr};

const SYNTAX: &str = "give two times as `perf script` prints them, such as 4210.5,4212, \
    or a part such as 20%-30%, or the third tenth as 10%/3";

#[derive(Clone, Debug, PartialEq)]
pub enum TimeRange {
    /// In nanoseconds, by the recording's clock.
    Times(Range<u64>),
    /// In per cent of the time from the first sample to the last.
    Part(Range<f64>),
}

impl TimeRange {
    /// Its times, in a recording whose first and last samples have these.
    pub(super) fn span(&self, first: u64, last: u64) -> Range<u64> {
        let at = |percent: f64| match percent {
            100.0.. => u64::MAX,
            _ => first + ((last - first) as f64 * percent / 100.0).round() as u64,
        };
        match self {
            Self::Times(times) => times.clone(),
            Self::Part(part) => at(part.start)..at(part.end),
        }
    }
}

/// Seconds with up to nine decimals, in nanoseconds. A float would round them.
fn nanoseconds(text: &str) -> Option<u64> {
    let (seconds, decimals) = text.split_once('.').unwrap_or((text, ""));
    format!("{seconds}{decimals:0<9}")
        .parse()
        .ok()
        .filter(|_| decimals.len() <= 9)
}

fn parse(text: &str) -> Option<TimeRange> {
    if let Some((start, last)) = text.split_once(',') {
        let end = match last {
            "" => u64::MAX,
            _ => nanoseconds(last)?.checked_add(1)?,
        };
        let times = nanoseconds(start)?..end;
        return (!times.is_empty()).then_some(TimeRange::Times(times));
    }
    let percent = |text: &str| text.strip_suffix('%')?.parse::<f64>().ok();
    let part = match (text.split_once('-'), text.split_once('/')) {
        (Some((start, end)), _) => percent(start)?..percent(end)?,
        (_, Some((length, number))) => {
            let (length, number) = (percent(length)?, f64::from(number.parse::<u32>().ok()?));
            length * (number - 1.0)..length * number
        }
        _ => 0.0..percent(text)?,
    };
    (part.start >= 0.0 && !part.is_empty() && part.end <= 100.0).then_some(TimeRange::Part(part))
}

impl FromStr for TimeRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).ok_or(SYNTAX)
    }
}

#[cfg(test)]
#[test]
fn the_forms_that_perf_takes() {
    let span = |text| parse(text).map(|it| it.span(1000, 2000));
    assert_eq!(span("1.5,2"), Some(1_500_000_000..2_000_000_001));
    assert_eq!(span(",0.000000007"), Some(0..8));
    assert_eq!(span("50%-100%"), Some(1500..u64::MAX));
    assert_eq!(
        [span("10%/3"), span("25%")],
        [Some(1200..1300), Some(1000..1250)]
    );
    for wrong in [
        "",
        "5",
        "2,1",
        "10%/0",
        "10%/11",
        "30%-20%",
        "nan%",
        "1.0000000001,",
    ] {
        assert_eq!(span(wrong), None, "{wrong}");
    }
}
