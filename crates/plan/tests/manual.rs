//! Two pages of the manual, and the README's table of fixes, are generated.
//! `UPDATE_DOCS=1 cargo test` rewrites them.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use gpushim_plan::rules::{Description, Grade};
use gpushim_plan::settings::SETTINGS;
use gpushim_plan::{Fix, join};

const MARK: &str = "<!-- Generated from here on: UPDATE_DOCS=1 cargo test -->\n";

/// Where a generated part ends before its page does.
const END: &str = "<!-- Written by hand from here on -->\n";

fn check(page: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page);
    let text = fs::read_to_string(&path).unwrap();
    let (before, rest) = text.split_once(MARK).unwrap();
    let (committed, after) = rest.split_at(rest.find(END).unwrap_or(rest.len()));
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, [before, MARK, generated, after].concat()).unwrap();
    } else {
        assert_eq!(committed, generated, "{page} is stale: run UPDATE_DOCS=1 cargo test");
    }
}

#[test]
fn the_page_of_settings_is_current() -> std::fmt::Result {
    let mut page =
        "\n| Variable | Flag | Values, default first | Meaning |\n|---|---|---|---|\n".to_owned();
    for setting in SETTINGS {
        let (variable, flag, help) = (setting.variable, setting.flag, setting.help);
        writeln!(page, "| `{variable}` | `--{flag}` | {} | {help} |", (setting.choices)())?;
    }
    check("docs/settings.md", &page);
    Ok(())
}

#[test]
fn the_readmes_table_is_current() -> std::fmt::Result {
    let mut table = "\n| fix | with it | evidence |\n|---|---|---|\n".to_owned();
    for fix in Fix::ALL {
        let (name, about) = (fix.name(), fix.about());
        let grades =
            about.evidence.iter().map(|one| format!("{}: {}", one.vendor, one.grade.word()));
        writeln!(table, "| `{name}` | {} | {} |", about.summary, join(grades, "; "))?;
    }
    check("README.md", &(table + "\n"));
    Ok(())
}

#[test]
fn the_page_of_fixes_is_current() -> std::fmt::Result {
    let mut page = "\n| Grade | Meaning |\n|---|---|\n".to_owned();
    for grade in Grade::ALL {
        writeln!(page, "| `{}` | {} |", grade.word(), grade.meaning())?;
    }
    for row in Fix::ALL.iter().map(|&fix| Description::of(fix)) {
        writeln!(page, "\n## {}\n\nWith it, {}.\n", row.name, row.summary)?;
        for (label, text) in row.paragraphs() {
            writeln!(page, "- **{label}:** {text}")?;
        }
        for evidence in row.evidence {
            writeln!(page, "- **Evidence:** {evidence}.")?;
        }
        for link in row.links {
            writeln!(page, "- <{link}>")?;
        }
    }
    check("docs/fixes.md", &page);
    Ok(())
}
