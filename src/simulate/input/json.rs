//! JSON, through a window that always holds a whole object. The items of a `List` are read one by one.

use std::io::{BufRead, Read};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::documents::{inherit_type, unpack};
use super::{InputError, MAX_OBJECT_BYTES, Origin, Sink, Source, TOO_LARGE, json_pods};

struct Window<'a> {
    reader: &'a mut dyn BufRead,
    bytes: Vec<u8>,
    at: usize,
    is_exhausted: bool,
    /// The line of the byte at `counted`.
    origin: Origin,
    counted: usize,
}

impl Window<'_> {
    fn here(&mut self) -> Origin {
        self.origin.line += memchr::memchr_iter(b'\n', &self.bytes[self.counted..self.at]).count();
        self.counted = self.at;
        self.origin.clone()
    }

    /// The next byte that is not space. At least one object's worth follows it, unless the input ends first.
    fn peek(&mut self) -> Result<Option<u8>, InputError> {
        loop {
            if !self.is_exhausted && self.bytes.len() - self.at <= MAX_OBJECT_BYTES {
                let origin = self.here();
                self.bytes.drain(..self.at);
                (self.at, self.counted) = (0, 0);
                let mut more = Read::take(&mut *self.reader, 3 * MAX_OBJECT_BYTES as u64);
                self.is_exhausted =
                    more.read_to_end(&mut self.bytes).map_err(|error| origin.error(error))? == 0;
            }
            match self.bytes.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                next => return Ok(next.copied()),
            }
        }
    }

    fn eat(&mut self, mark: u8) -> Result<bool, InputError> {
        let is_next = self.peek()? == Some(mark);
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    fn expect(&mut self, mark: u8) -> Result<(), InputError> {
        if self.eat(mark)? {
            Ok(())
        } else {
            Err(self.here().error(format!("invalid JSON: expected `{}`", mark as char)))
        }
    }

    fn rest(&self) -> &[u8] {
        &self.bytes[self.at..self.bytes.len().min(self.at + MAX_OBJECT_BYTES)]
    }

    /// The next value and its length, without moving past it.
    fn parse<T: DeserializeOwned>(&mut self) -> Result<(T, usize), InputError> {
        self.peek()?;
        let mut values = serde_json::Deserializer::from_slice(self.rest()).into_iter();
        let (next, length, is_cut) =
            (values.next(), values.byte_offset(), self.rest().len() == MAX_OBJECT_BYTES);
        match next {
            Some(Ok(value)) => Ok((value, length)),
            Some(Err(error)) if error.is_eof() && is_cut => Err(self.here().error(TOO_LARGE)),
            Some(Err(error)) => {
                let cause = format!(
                    "invalid JSON: {}",
                    error.to_string().split(" at line ").next().unwrap_or_default()
                );
                Err(self.here().below(error.line().saturating_sub(1)).error(cause))
            }
            None => Err(self.here().error("invalid JSON: the file ends too soon")),
        }
    }

    fn take<T: DeserializeOwned>(&mut self) -> Result<T, InputError> {
        let (value, length) = self.parse()?;
        self.at += length;
        Ok(value)
    }

    fn item(&mut self, list: &Map<String, Value>, sink: &mut impl Sink) -> Result<(), InputError> {
        let ((mut value, length), origin) = (self.parse::<Value>()?, self.here());
        inherit_type(&mut value, list);
        let text = str::from_utf8(&self.rest()[..length]).unwrap_or_default();
        unpack(value, Source { origin: &origin, text, prefix: "" }, sink)?;
        self.at += length;
        Ok(())
    }

    /// Takes the pods that follow an item, as far as the window holds them.
    fn pods(&mut self, list: &Map<String, Value>, sink: &mut impl Sink) -> Result<(), InputError> {
        self.peek()?;
        for entry in json_pods::read(self.rest()).map_err(|error| self.here().error(error))? {
            match entry.stored {
                Some((pod, facts)) => {
                    sink.stored_pod(pod, facts);
                    self.at += entry.length;
                }
                None => {
                    self.expect(b',')?;
                    self.item(list, sink)?;
                }
            }
        }
        Ok(())
    }

    fn items(&mut self, list: &Map<String, Value>, sink: &mut impl Sink) -> Result<(), InputError> {
        let mut is_first = true;
        while !self.eat(b']')? {
            if !std::mem::take(&mut is_first) {
                self.expect(b',')?;
            }
            self.item(list, sink)?;
            if sink.takes_stored_pods() {
                self.pods(list, sink)?;
            }
        }
        Ok(())
    }

    /// A top-level object, which may be a list too long to hold.
    fn object(&mut self, sink: &mut impl Sink) -> Result<(), InputError> {
        let (origin, start) = (self.here(), self.at);
        if self.bytes.len() - start <= MAX_OBJECT_BYTES {
            let value = self.take()?;
            let text = str::from_utf8(self.bytes.get(start..self.at).unwrap_or_default()).unwrap_or_default();
            return unpack(value, Source { origin: &origin, text, prefix: "" }, sink);
        }
        self.expect(b'{')?;
        let (mut fields, mut size, mut is_list) = (Map::new(), 0, false);
        while !self.eat(b'}')? {
            if is_list || !fields.is_empty() {
                self.expect(b',')?;
            }
            let name: String = self.take()?;
            self.expect(b':')?;
            if name == "items" && self.eat(b'[')? {
                is_list = true;
                self.items(&fields, sink)?;
                continue;
            }
            let (value, length) = self.parse()?;
            (self.at, size) = (self.at + length, size + name.len() + length);
            if size > MAX_OBJECT_BYTES {
                return Err(origin.error(TOO_LARGE));
            }
            fields.insert(name, value);
        }
        if is_list {
            Ok(())
        } else {
            unpack(fields.into(), Source { origin: &origin, text: "", prefix: "" }, sink)
        }
    }
}

pub fn read(origin: Origin, reader: &mut dyn BufRead, sink: &mut impl Sink) -> Result<(), InputError> {
    let mut window = Window { reader, bytes: Vec::new(), at: 0, is_exhausted: false, origin, counted: 0 };
    while let Some(next) = window.peek()? {
        match next {
            b'{' => window.object(sink)?,
            b'[' if window.eat(b'[')? => window.items(&Map::new(), sink)?,
            // JSON documents are also YAML documents, and get joined or annotated as such.
            _ => {
                let origin = window.here();
                let rest = &window.bytes[window.at..];
                let rest = rest.strip_prefix(super::BYTE_ORDER_MARK).unwrap_or(rest);
                return super::yaml::read(origin, &mut rest.chain(window.reader), sink);
            }
        }
    }
    Ok(())
}
