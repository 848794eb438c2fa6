//! Turns `rules.toml` into static data, so that starting a job parses nothing.

use std::{env, fs, path::Path};

#[path = "src/rules/format.rs"]
mod format;

fn main() {
    println!("cargo::rerun-if-changed=../../rules.toml");
    let text = fs::read_to_string("../../rules.toml").expect("cannot read rules.toml");
    let file: toml::Table = text
        .parse()
        .unwrap_or_else(|error| panic!("rules.toml: {error}"));
    let mut code = String::from("static CAUSES: &[Cause] = &[\n");
    for entry in file["cause"].as_array().unwrap() {
        let format::CauseEntry {
            id,
            title,
            retry,
            advice,
        } = entry.clone().try_into().unwrap();
        code += &format!(
            "Cause {{ id: {id:?}, title: {title:?}, retry: {retry}, advice: {advice:?} }},\n"
        );
    }
    code += "];\nstatic RULES: &[(&str, &str)] = &[\n";
    for entry in file["rule"].as_array().unwrap() {
        code += &format!(
            "({:?}, {:?}),\n",
            entry["cause"].as_str().unwrap(),
            entry["pattern"].as_str().unwrap()
        );
    }
    code += "];\n";
    let path = Path::new(&env::var_os("OUT_DIR").unwrap()).join("builtin.rs");
    fs::write(path, code).expect("cannot write the built-in rules");
}
