//! A call that outlasted the limit: its entry in the report, and the lines that tell of it.
//! `docs/report.md` describes each field.

#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::call_site::CallSite;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hang {
    #[serde(flatten)]
    pub site: CallSite,
    pub seconds: f64,
    pub returned: bool,
    pub polling: bool,
    pub time: Option<String>,
    pub others: Vec<OtherCall>,
    pub advice: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherCall {
    pub function: String,
    pub thread: u64,
    pub seconds: f64,
}

impl Hang {
    /// A headline, and indented details.
    pub fn lines(&self) -> Vec<String> {
        let Self { site, seconds, .. } = self;
        let (call, thread) = (site.call(), site.thread());
        let headline = match self.polling {
            false => format!("hang: {call} has not returned after {seconds:.1} s, on {thread}"),
            true => format!(
                "hang: {call} has answered \"not ready\" for {seconds:.1} s, on {thread}, and no \
                 thread has done GPU work meanwhile"
            ),
        };
        let others = self.others.iter().map(|OtherCall { function, thread, seconds }| {
            format!("  thread {thread} has been in {function} for {seconds:.1} s")
        });
        let advice = self.advice.iter().map(|advice| format!("  to try: {advice}"));
        let details = site.origin().chain(others).chain(site.history()).chain(advice);
        [headline].into_iter().chain(details).collect()
    }

    pub fn return_line(&self) -> String {
        let (CallSite { function, thread, .. }, seconds) = (&self.site, self.seconds);
        match self.polling {
            false => {
                format!("{function} on thread {thread} returned after all, in about {seconds:.1} s")
            }
            true => format!("GPU work goes on, after about {seconds:.1} s of {function}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_name_is_enough() {
        let recent = ["commit", "encode", "encode"].map(String::from).into();
        let site = CallSite { function: "wait".into(), thread: 7, recent, ..<_>::default() };
        let hang = Hang { site, seconds: 2.0, ..<_>::default() };
        let headline = "hang: wait has not returned after 2.0 s, on thread 7";
        assert_eq!(
            hang.lines(),
            [headline, "  before it, on this thread: commit, encode (2 times)"]
        );
    }
}
