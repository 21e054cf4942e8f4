// SPDX-License-Identifier: GPL-2.0

//! The chart of the manual's performance page.

use crate::walking::{Row, NAMES};

/// Bars of nanoseconds per frame on a logarithmic scale, as SVG.
pub fn draw(rows: &[Row]) -> String {
    let height = 50 + 100 * rows.len();
    let mut lines = vec![
        "<!-- SPDX-License-Identifier: GPL-2.0 -->".to_owned(),
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="12">"#),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        r#"<text x="10" y="22" font-size="14">Nanoseconds per frame, on a logarithmic scale. Shorter is better.</text>"#.to_owned(),
    ];
    for (group, (workload, times)) in rows.iter().enumerate() {
        let top = 40 + 100 * group;
        lines.push(format!(
            r#"<text x="10" y="{}" font-weight="bold">{workload}</text>"#,
            top + 12
        ));
        for (i, (name, time)) in NAMES.iter().zip(times).enumerate() {
            let (y, width) = (top + 17 * i, (time.log10() + 0.3).max(0.01) * 110.0);
            let colour = if i == 0 { "#d9480f" } else { "#adb5bd" };
            lines.push(format!(
                r#"<text x="175" y="{}" text-anchor="end">{name}</text>"#,
                y + 12
            ));
            lines.push(format!(
                r#"<rect x="182" y="{y}" width="{width:.0}" height="14" fill="{colour}"/>"#
            ));
            lines.push(format!(
                r#"<text x="{:.0}" y="{}">{time:.1}</text>"#,
                188.0 + width,
                y + 12
            ));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
