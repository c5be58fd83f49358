//! Holds docs/configuration.md to the keys and defaults that the relay has.

use std::collections::BTreeSet;

use crate::support::repository;
use crate::{HASH, load, values};

struct Table {
    /// Such as `[api]`.
    heading: String,
    /// Each key with what the page gives as its default.
    rows: Vec<(String, String)>,
}

impl Table {
    /// The table with only its required keys, less `without`.
    fn least(&self, without: &str) -> String {
        let required =
            self.rows.iter().filter(|(key, default)| default == "required" && key != without);
        let lines = required.map(|(key, _)| {
            let value = match key.as_str() {
                "password_hash" => HASH,
                "kind" => "smtp'\nurl = 'smtp://mail.example.com",
                "name" => "ann",
                "path" => "/srv/pickup",
                "redis_url" => "redis://127.0.0.1",
                _ => "a@example.com",
            };
            format!("{key} = '{value}'\n")
        });
        format!("{}\n{}", self.heading, lines.collect::<String>())
    }
}

fn tables() -> Vec<Table> {
    let page = std::fs::read_to_string(repository("docs/configuration.md")).unwrap();
    let row = |line: &str| {
        let mut cells = line.strip_prefix("| `")?.split(" | ").map(|cell| cell.replace('`', ""));
        cells.next().zip(cells.next())
    };
    (page.split("\n## `").skip(1))
        .map(|section| Table {
            heading: section.split('`').next().unwrap().into(),
            rows: section.lines().filter_map(row).collect(),
        })
        .collect()
}

/// The keys that the relay lists when it meets an unknown one after `start`.
fn known_keys(start: &str) -> BTreeSet<String> {
    let complaint = load(format!("{start}\nunheard_of = 1")).unwrap_err();
    let (_, listed) = complaint.split_once("unknown key").unwrap();
    listed.split('`').skip(1).step_by(2).map(Into::into).collect()
}

#[test]
fn the_page_lists_every_table_and_key_and_no_other() {
    let tables = tables();
    let names = tables.iter().map(|table| table.heading.trim_matches(['[', ']']).to_owned());
    assert_eq!(known_keys(""), names.filter(|name| !name.contains('.')).collect());
    for table in tables {
        let listed = table.rows.iter().map(|(key, _)| key.clone()).collect();
        assert_eq!(known_keys(&table.heading), listed, "in {}", table.heading);
    }
}

#[test]
fn the_page_gives_the_true_defaults() {
    for table in tables() {
        let least = table.least("");
        let defaults = values(&least);
        for (key, default) in &table.rows {
            match default.as_str() {
                "required" => assert!(load(table.least(key)).unwrap_err().contains("missing key")),
                "unset" if key == "send" || key == "url" => {}
                "unset" => assert!(defaults.contains(&format!(" {key}: None,")), "{key}"),
                // Written in a file, it would start at the file's folder.
                _ if key == "path" => assert!(defaults.contains(&format!(" path: {default},"))),
                _ => assert_eq!(values(format!("{least}{key} = {default}")), defaults, "{key}"),
            }
        }
    }
}
