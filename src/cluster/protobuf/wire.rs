//! Protobuf's framing: a message is a run of numbered fields, each a number or some bytes.

/// The bytes are not the protobuf that was expected.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it is not valid protobuf")]
pub struct Malformed;

/// The value of one field.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// A number of fixed width, which no field that we read is.
    Other,
}

/// The fields of a message, each with its number. It ends after an error.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// Seven bits to a byte, lowest first. The top bit says that more follow.
    #[inline]
    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    fn field(&mut self) -> Option<(u64, Payload<'a>)> {
        let tag = self.varint()?;
        let payload = match tag & 7 {
            0 => Payload::Number(self.varint()?),
            1 => self.0.split_off(..8).map(|_| Payload::Other)?,
            2 => {
                let length = usize::try_from(self.varint()?).ok()?;
                Payload::Bytes(self.0.split_off(..length)?)
            }
            5 => self.0.split_off(..4).map(|_| Payload::Other)?,
            _ => return None,
        };
        Some((tag >> 3, payload))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u64, Payload<'a>), Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.field();
        if field.is_none() {
            self.0 = &[];
        }
        Some(field.ok_or(Malformed))
    }
}

/// The bytes of one field of a message. A field that is absent is empty.
pub fn bytes_of(wanted: u64, message: &[u8]) -> Result<&[u8], Malformed> {
    for field in Fields(message) {
        match field? {
            (number, Payload::Bytes(bytes)) if number == wanted => return Ok(bytes),
            (number, _) if number == wanted => return Err(Malformed),
            _ => {}
        }
    }
    Ok(&[])
}
