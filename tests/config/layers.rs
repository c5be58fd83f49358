//! The order of the modules in docs/architecture.md is the one that the source keeps to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn source_of(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(files) => files.map(|file| source_of(&file.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

/// The top-level modules that `source` names after `crate::`, comments aside.
fn imports(source: &str) -> BTreeSet<&str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(", ").collect(),
        None => vec![path],
    });
    names.map(|name| name.split(|c: char| !c.is_alphanumeric()).next().unwrap()).collect()
}

#[test]
fn each_module_imports_only_from_those_below_it() {
    let page = std::fs::read_to_string(repository("docs/architecture.md")).unwrap();
    let table = page.split("## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let mut layers = BTreeMap::new();
    for (layer, row) in table.lines().filter(|line| line.starts_with("| `")).enumerate() {
        let names = row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        layers.extend(names.map(|name| (name, layer)));
    }
    for file in std::fs::read_dir(repository("src")).unwrap() {
        let path = file.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = layers.get(module).unwrap_or_else(|| panic!("the page lacks {module}"));
        for other in imports(&source_of(&path)).into_iter().filter(|other| *other != module) {
            assert!(layers[other] > *own, "{module} imports {other}");
            assert!(module != "sandbox" || other == "process", "the sandbox imports {other}");
        }
    }
}
