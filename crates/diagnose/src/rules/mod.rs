use std::path::Path;
pub(crate) struct Cause {
    pub id: &'static str,
    pub title: &'static str,
    pub retry: bool,
    pub advice: &'static str,
}
include!(concat!(env!("OUT_DIR"), "/builtin.rs"));
pub struct Rules {
    pub(crate) rules: &'static [(&'static str, &'static str)],
}
impl Rules {
    pub fn builtin() -> Rules {
        Rules { rules: RULES }
    }
    pub fn load(_user_file: &Path) -> (Rules, Vec<String>) {
        (Rules::builtin(), Vec::new())
    }
    pub(crate) fn cause(&self, id: &str) -> &Cause {
        CAUSES
            .iter()
            .find(|cause| cause.id == id)
            .unwrap_or(&CAUSES[1])
    }
}
