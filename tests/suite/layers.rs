//! The dependency rules of `docs/architecture.md`, checked on the paths in the source files.

use std::fs;

use regex::Regex;

use crate::common::{get_repository_root, list_files};

/// Lowest first. A module imports only from the same layer and from lower ones.
const LAYERS: [&[&str]; 8] = [
    &["error", "support"],
    &["env", "manifest"],
    &["dialogue", "activity", "changes"],
    &["readers"],
    &["writers"],
    &["stores"],
    &["cut", "catalog"],
    &["backup", "convert", "doctor", "export", "native", "quota", "resume", "search", "skill", "tree", "usage"],
];
/// The modules that have one submodule for each agent.
const AGENT_TREES: [&str; 3] = ["readers", "writers", "stores"];

/// The module path of each library file, with the absolute module paths that it refers to.
fn list_imports() -> Vec<(Vec<String>, Vec<String>)> {
    let source_root = get_repository_root().join("src");
    let path_pattern = Regex::new(r"\b(crate|super)((?:::\w+)*)(?:::\{([^;]*)\})?").unwrap();
    let mut imports = Vec::new();
    for file in list_files(&source_root).into_iter().filter(|file| file.extension().unwrap() == "rs") {
        let relative = file.strip_prefix(&source_root).unwrap().with_extension("");
        let mut module: Vec<String> = relative.iter().map(|part| part.to_str().unwrap().into()).collect();
        module.pop_if(|name| name == "mod");
        if ["lib", "main", "cli"].contains(&module[0].as_str()) {
            continue;
        }
        let source = fs::read_to_string(&file).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for statement in code.lines().filter(|line| !line.trim().starts_with("//")).collect::<String>().split(';') {
            for captures in path_pattern.captures_iter(statement).filter(|captures| captures[0].contains("::")) {
                for member in captures.get(3).map_or("", |group| group.as_str()).split(',') {
                    let path = format!("{}{}::{}", &captures[1], &captures[2], member.trim());
                    imports.push((module.clone(), resolve_path(&module, &path)));
                }
            }
        }
    }
    imports
}

fn resolve_path(module: &[String], path: &str) -> Vec<String> {
    let mut resolved = module.to_vec();
    for segment in path.split("::").filter(|segment| !segment.is_empty()) {
        match segment {
            "crate" => resolved.clear(),
            "super" => {
                resolved.pop();
            }
            name => resolved.push(name.into()),
        }
    }
    resolved
}

fn get_layer(module: &[String]) -> usize {
    let layer = LAYERS.iter().position(|layer| layer.contains(&module[0].as_str()));
    layer.unwrap_or_else(|| panic!("`{}` is not a module with a layer; import by module path", module.join("::")))
}

/// The agent to which `module` belongs.
fn get_agent(module: &[String]) -> Option<String> {
    let [tree, name, ..] = module else { return None };
    if !AGENT_TREES.contains(&tree.as_str()) {
        return None;
    }
    let agent_name = if name == "continue_dev" { "continue".into() } else { name.replace('_', "-") };
    agent_session_bridge::AGENTS.iter().any(|agent| agent.name == agent_name).then_some(agent_name)
}

#[test]
fn no_module_imports_from_a_higher_layer() {
    let imports = list_imports();
    assert!(imports.len() > 1000);
    let mut violations = Vec::new();
    for (module, imported) in imports.into_iter().filter(|(_, imported)| !imported.is_empty()) {
        if get_layer(&imported) > get_layer(&module) {
            violations.push(format!("{} imports {}", module.join("::"), imported.join("::")));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn only_the_registry_and_the_agent_itself_import_its_modules() {
    let mut violations = std::collections::BTreeSet::new();
    for (module, imported) in list_imports() {
        let is_exempt = module == ["stores", "registry"] || imported.get(1).is_some_and(|name| name == "dialogue");
        if get_agent(&imported).is_some() && get_agent(&imported) != get_agent(&module) && !is_exempt {
            violations.insert(format!("{} imports {}", module.join("::"), imported[..2].join("::")));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}
