#[derive(serde::Deserialize)]
pub struct CauseEntry {
    pub id: String,
    pub title: String,
    #[serde(default)]
    pub retry: bool,
    pub advice: String,
}
