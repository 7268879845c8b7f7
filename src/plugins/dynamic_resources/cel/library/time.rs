//! CEL's timestamps and durations.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::value::{Error, Value};

pub fn call(name: &str, arguments: &[Value], _: &mut Meter<'_>) -> Outcome {
    use Value::{Duration, Int, Text};
    Ok(match (name, arguments) {
        ("timestamp", [time @ Value::Timestamp(_)]) | ("duration", [time @ Duration(_)]) => time.clone(),
        ("timestamp", [Text(text)]) => Value::Timestamp(text.parse().map_err(Error::new)?),
        ("timestamp", [Int(second)]) => {
            Value::Timestamp(Timestamp::from_second(*second).map_err(Error::new)?)
        }
        ("duration", [Text(text)]) => {
            Duration(parse_duration(text).ok_or_else(|| Error::new("invalid duration"))?)
        }
        ("getHours", [Duration(span)]) => Int(span.as_hours()),
        ("getMinutes", [Duration(span)]) => Int(span.as_mins()),
        ("getSeconds", [Duration(span)]) => Int(span.as_secs()),
        ("getMilliseconds", [Duration(span)]) => {
            Int(span.as_millis().try_into().map_err(|_| Error::overflow())?)
        }
        (_, [Value::Timestamp(time)]) => part(name, Offset::UTC.to_datetime(*time))?,
        (_, [Value::Timestamp(time), Text(zone)]) => part(name, offset(zone)?.to_datetime(*time))?,
        _ => return Err(Error::NoOverload),
    })
}

/// Go's syntax, such as `1h30m` or `-1.5s`.
fn parse_duration(text: &str) -> Option<SignedDuration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = SignedDuration::ZERO;
    while rest != "0" {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let seconds = match unit {
            "h" => 3600.0,
            "m" => 60.0,
            "s" => 1.0,
            "ms" => 1e-3,
            "us" | "µs" => 1e-6,
            "ns" => 1e-9,
            _ => return None,
        };
        total = total
            .checked_add(SignedDuration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?)?;
        if after.is_empty() {
            break;
        }
        rest = after;
    }
    if text.starts_with('-') { total.checked_neg() } else { Some(total) }
}

/// The binary carries no database of time zones, so only `UTC` and offsets such as `-08:00` are known.
fn offset(zone: &str) -> Outcome<Offset> {
    if zone == "UTC" {
        return Ok(Offset::UTC);
    }
    let unknown = || Error::new(format!("kube-berth does not implement the time zone {zone}"));
    let (hours, minutes) = zone.split_once(':').ok_or_else(unknown)?;
    let (hours, minutes) = hours.parse::<i8>().ok().zip(minutes.parse::<u8>().ok()).ok_or_else(unknown)?;
    let seconds = i32::from(hours).abs() * 3600 + i32::from(minutes) * 60;
    Offset::from_seconds(if zone.starts_with('-') { -seconds } else { seconds }).map_err(Error::new)
}

fn part(name: &str, time: DateTime) -> Outcome {
    Ok(Value::Int(match name {
        "getFullYear" => time.year().into(),
        "getMonth" => i64::from(time.month()) - 1,
        "getDayOfYear" => i64::from(time.day_of_year()) - 1,
        "getDayOfMonth" => i64::from(time.day()) - 1,
        "getDate" => time.day().into(),
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        "getMilliseconds" => time.millisecond().into(),
        _ => return Err(Error::NoOverload),
    }))
}
