//! Kubernetes' library of named formats, such as `format.dns1123Label().validate(name)`.

use base64::Engine;

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::value::{Error, Value};
use super::Url;
use crate::model::{is_label_key, is_label_value, is_subdomain};

/// A named rule for strings, such as that of a DNS label.
#[derive(Debug)]
pub struct Format {
    pub name: &'static str,
    accepts: fn(&str) -> bool,
}

static FORMATS: [Format; 13] = [
    Format { name: "dns1123Label", accepts: is_dns_label },
    Format { name: "dns1123Subdomain", accepts: is_subdomain },
    Format { name: "dns1035Label", accepts: is_dns_1035_label },
    Format { name: "dns1123LabelPrefix", accepts: |text| is_dns_label(&completed(text)) },
    Format { name: "dns1123SubdomainPrefix", accepts: |text| is_subdomain(&completed(text)) },
    Format { name: "dns1035LabelPrefix", accepts: |text| is_dns_1035_label(&completed(text)) },
    Format { name: "qualifiedName", accepts: is_label_key },
    Format { name: "labelValue", accepts: is_label_value },
    Format { name: "uri", accepts: |text| Url::parse(text).is_some() },
    Format {
        name: "uuid",
        accepts: |text| matches!(text.len(), 32 | 36) && uuid::Uuid::try_parse(text).is_ok(),
    },
    Format { name: "byte", accepts: |text| base64::engine::general_purpose::STANDARD.decode(text).is_ok() },
    Format { name: "date", accepts: |text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok() },
    Format { name: "datetime", accepts: |text| text.parse::<jiff::Timestamp>().is_ok() },
];

impl Format {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name == name)
    }
}

pub fn call(name: &str, arguments: &[Value], meter: &mut Meter<'_>) -> Outcome {
    match (name, arguments) {
        ("format.named", [Value::Text(name)]) => Ok(Value::optional(Format::named(name).map(Value::Format))),
        ("validate", [Value::Format(format), Value::Text(text)]) => {
            meter.charge(8 + text.len())?;
            let complaints = || Value::List([Value::text(format!("must be a valid {}", format.name))].into());
            Ok(Value::optional((!(format.accepts)(text)).then(complaints)))
        }
        (_, []) => {
            name.strip_prefix("format.").and_then(Format::named).map(Value::Format).ok_or(Error::NoOverload)
        }
        _ => Err(Error::NoOverload),
    }
}

fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_subdomain(text)
}

fn is_dns_1035_label(text: &str) -> bool {
    is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

/// A prefix may end in a dash, because more will follow it.
fn completed(prefix: &str) -> String {
    match prefix.strip_suffix('-') {
        Some(start) if !start.is_empty() => format!("{start}a"),
        _ => prefix.into(),
    }
}
