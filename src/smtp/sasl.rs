//! The exchanges of AUTH PLAIN (RFC 4616) and AUTH LOGIN.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;

use super::code;
use super::reply::Reply;

/// `Username:` and `Password:`. Some clients, Outlook among them, compare the prompts exactly.
const NAME_PROMPT: &str = "VXNlcm5hbWU6";
const PASSWORD_PROMPT: &str = "UGFzc3dvcmQ6";

/// What the client gave, not yet verified.
pub struct Credentials {
    pub name: Vec<u8>,
    pub password: Vec<u8>,
}

/// A login under way, by the response that is expected next.
pub(super) enum Exchange {
    Plain,
    LoginName,
    LoginPassword { name: Vec<u8> },
}

pub(super) enum Step {
    Ask(Exchange),
    Done(Credentials),
}

impl Exchange {
    pub fn start(mechanism: &[u8], initial_response: Option<&[u8]>) -> Result<Step, Reply> {
        let exchange = match mechanism.to_ascii_uppercase().as_slice() {
            b"PLAIN" => Self::Plain,
            b"LOGIN" => Self::LoginName,
            _ => return Err(code::UNKNOWN_MECHANISM.reply("use AUTH PLAIN or AUTH LOGIN")),
        };
        match initial_response {
            Some(response) => exchange.respond(response),
            None => Ok(Step::Ask(exchange)),
        }
    }

    pub fn prompt(&self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::LoginName => NAME_PROMPT,
            Self::LoginPassword { .. } => PASSWORD_PROMPT,
        }
    }

    pub fn respond(self, line: &[u8]) -> Result<Step, Reply> {
        let response = match line.trim_ascii() {
            b"*" => return Err(code::LOGIN_CANCELLED.reply("login cancelled")),
            b"=" => Vec::new(),
            text => BASE64.decode(text).map_err(|_| code::BAD_ENCODING.reply("not base64"))?,
        };
        Ok(match self {
            Self::Plain => Step::Done(plain(&response)?),
            Self::LoginName => Step::Ask(Self::LoginPassword { name: response }),
            Self::LoginPassword { name } => Step::Done(Credentials { name, password: response }),
        })
    }
}

/// The identity to act as is ignored: a client only ever acts as the user whom it proves to be.
fn plain(response: &[u8]) -> Result<Credentials, Reply> {
    match response.split(|&byte| byte == 0).collect::<Vec<_>>()[..] {
        [_, name, password] => Ok(Credentials { name: name.into(), password: password.into() }),
        _ => Err(code::BAD_ENCODING.reply("expected NUL, name, NUL, password")),
    }
}
