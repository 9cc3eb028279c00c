//! A rule as `gpushim fixes` and the manual show it.

use serde::Serialize;

use super::Fix;
use super::about::{About, Evidence};
use crate::join;

/// The fields of [`About`], with the rule's name and action. It is what `--json` prints.
#[derive(Serialize)]
#[allow(missing_docs)]
pub struct Description {
    pub name: &'static str,
    pub summary: &'static str,
    pub symptom: &'static str,
    pub errors: &'static [&'static str],
    #[serde(rename = "match")]
    pub applies_to: &'static str,
    pub action: &'static str,
    pub limits: &'static str,
    pub upstream: &'static str,
    pub links: &'static [&'static str],
    pub evidence: &'static [Evidence],
}

impl Description {
    /// That of `fix`.
    pub fn of(fix: Fix) -> Self {
        let About { summary, symptom, errors, applies_to, limits, upstream, links, evidence } =
            *fix.about();
        let (name, action) = (fix.name(), fix.rule().action);
        Self {
            name,
            summary,
            symptom,
            errors,
            applies_to,
            action,
            limits,
            upstream,
            links,
            evidence,
        }
    }

    /// Its sentences, each with a label.
    pub fn paragraphs(&self) -> impl Iterator<Item = (&'static str, String)> {
        let paragraphs = [
            ("Symptom", self.symptom.to_owned()),
            ("Errors", join(self.errors.iter().map(|error| format!("`{error}`")), ", ")),
            ("Applies to", self.applies_to.to_owned()),
            ("Action", format!("It will {}.", self.action)),
            ("Limits", self.limits.to_owned()),
            ("Upstream", self.upstream.to_owned()),
        ];
        paragraphs.into_iter().filter(|(_, text)| !text.is_empty())
    }
}
