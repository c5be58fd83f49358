//! Finds values that a shell or a template engine was meant to fill in. The relay expands nothing,
//! so `${HTTP_TOKEN}` would be a password that anyone can guess.

use regex_lite::Regex;
use toml::de::{DeTable, DeValue};

use super::mistake::Mistake;

/// Narrow enough to pass over a password that only has a `$` in it.
const FORMS: &str = r"(?x)
      \$\{ [A-Za-z_] [\w.]* ( [-:?=] [^}]* )? \}          # ${NAME}, ${NAME:-default}
    | \$\( ( [A-Z][A-Z_0-9]+ | hostname | [a-z]+\s[^)]* ) \)  # $(NAME), $(cat file)
    | ( ^ | [-/:@<] ) \$ [A-Z][A-Z_0-9]{2,} ( $ | [-/:@.>] )  # $NAME
    | ^ \$ ( [a-z]+ ( _[a-z]+ )+ | token | password | secret ) $  # $http_token
    | ( ^ | [.@] ) \$my ( hostname | domain | origin )    # Postfix
    | \{\{ \s* [.A-Za-z] [^}]* \}\}                       # Ansible, Helm
    | ^ % [A-Z][A-Z_]{2,} % $                             # Windows
";
const CAUSE: &str = "variables are not expanded; write the value itself, set the key with a \
                     BIRD_RELAY_ variable, or fill the file in first, such as with envsubst";

pub(super) fn mistakes(document: &DeTable) -> Vec<Mistake> {
    let forms = Regex::new(FORMS).expect("the pattern is constant");
    let mut found = Vec::new();
    for (name, value) in document {
        search(&forms, name.get_ref().to_string(), value.get_ref(), &mut found);
    }
    found
}

fn search(forms: &Regex, key: String, value: &DeValue, found: &mut Vec<Mistake>) {
    match value {
        // A hash has base64 between dollar signs.
        DeValue::String(text) if !text.starts_with("$argon2") && forms.is_match(text) => {
            found.push(Mistake { key, cause: CAUSE.into() });
        }
        DeValue::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                search(forms, format!("{key}[{index}]"), item.get_ref(), found);
            }
        }
        DeValue::Table(table) => {
            for (name, item) in table {
                search(forms, format!("{key}.{}", name.get_ref()), item.get_ref(), found);
            }
        }
        _ => {}
    }
}
