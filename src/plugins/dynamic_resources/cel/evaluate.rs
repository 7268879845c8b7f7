//! Walks the syntax tree for one device.

use smallvec::SmallVec;

use super::expression::{Binding, Expression, Fold, Item, Lookup, Loop};
use super::meter::Meter;
use super::operators::find_entry;
use super::value::{Error, Section, Value};
use super::{Outcome, library, shortcut};
use crate::model::{Attribute, DeviceTraits, Scalar, Str};

const DEVICE_FIELDS: [&str; 4] = ["driver", "attributes", "capacity", "allowMultipleAllocations"];
const TYPES: [&str; 11] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"];
/// What an allocation costs, as for a new list or the text of an error.
const ALLOCATION: usize = 4;

/// Runs expressions against one device, and charges each step to a meter.
pub struct Evaluator<'a> {
    device: &'a DeviceTraits,
    /// The innermost variable is last.
    variables: SmallVec<[(&'a Str, Value); 2]>,
    pub meter: Meter<'a>,
}

/// Folds operands as `&&` and `||` do: one decisive value outweighs any errors among the others.
struct Logic {
    decisive: bool,
    first_error: Option<Error>,
}

impl Logic {
    fn is_decided_by(&mut self, operand: Outcome) -> Outcome<bool> {
        match operand.and_then(|value| value.as_bool()) {
            Ok(value) => return Ok(value == self.decisive),
            Err(Error::TooCostly) => return Err(Error::TooCostly),
            Err(error) => _ = self.first_error.get_or_insert(error),
        }
        Ok(false)
    }

    fn undecided(self) -> Outcome {
        self.first_error.map_or(Ok(Value::Bool(!self.decisive)), Err)
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(device: &'a DeviceTraits, meter: Meter<'a>) -> Self {
        Self { device, variables: SmallVec::new(), meter }
    }

    /// The value, in which any part of the device has become an ordinary map.
    pub fn evaluate(&mut self, expression: &'a Expression) -> Outcome {
        let value = self.evaluate_in_place(expression)?;
        self.expanded(value)
    }

    fn evaluate_in_place(&mut self, expression: &'a Expression) -> Outcome {
        self.meter.charge(1)?;
        match expression {
            Expression::Literal(value) => Ok(value.clone()),
            Expression::Variable(name) => self.variable(name),
            Expression::List(items) => self.list(items),
            Expression::Map(entries) => self.map(entries),
            Expression::Lookup(parts, lookup) => self.lookup(parts, *lookup),
            Expression::Logic { decisive, operands } => self.logic(*decisive, operands),
            Expression::Conditional(parts) => {
                let branch = if self.evaluate(&parts[0])?.as_bool()? { 1 } else { 2 };
                self.evaluate_in_place(&parts[branch])
            }
            Expression::Binary(operator, operands) => {
                let (left, right) = (self.evaluate(&operands[0])?, self.evaluate(&operands[1])?);
                operator.apply(&left, &right, &mut self.meter)
            }
            Expression::Call(name, arguments) => self.call(name, arguments),
            Expression::Bind(binding, name, parts) => self.bind(*binding, name, parts),
            Expression::Loop(comprehension) => self.comprehension(comprehension),
        }
    }

    fn variable(&mut self, name: &Str) -> Outcome {
        self.meter.charge(self.variables.len() / 4)?;
        if let Some((_, value)) = self.variables.iter().rfind(|(known, _)| *known == name) {
            return Ok(value.clone());
        }
        if name == "device" {
            return Ok(Value::Device);
        }
        let named_type = TYPES.into_iter().find(|known| known == name).map(Value::Type);
        named_type.ok_or_else(|| Error::new(format!("undeclared reference to '{name}'")))
    }

    fn item(&mut self, item: &'a Item) -> Outcome<Option<Value>> {
        let value = self.evaluate(&item.value)?;
        if item.is_optional { value.as_optional() } else { Ok(Some(value)) }
    }

    fn list(&mut self, items: &'a [Item]) -> Outcome {
        self.meter.charge(ALLOCATION)?;
        let mut values = Vec::new();
        for item in items {
            values.extend(self.item(item)?);
        }
        Ok(Value::List(values.into()))
    }

    fn map(&mut self, entries: &'a [(Expression, Item)]) -> Outcome {
        self.meter.charge(ALLOCATION)?;
        let mut map: Vec<(Value, Value)> = Vec::new();
        for (key, item) in entries {
            let key = self.evaluate(key)?;
            if let Some(value) = self.item(item)? {
                self.insert(&mut map, key, value)?;
            }
        }
        Ok(Value::Map(map.into()))
    }

    fn insert(&mut self, map: &mut Vec<(Value, Value)>, key: Value, value: Value) -> Outcome<()> {
        if find_entry(map, &key, &mut self.meter)?.is_some() {
            return Err(Error::new("insert failed: the key already exists"));
        }
        map.push((key, value));
        Ok(())
    }

    fn logic(&mut self, decisive: bool, operands: &'a [Expression]) -> Outcome {
        let mut logic = Logic { decisive, first_error: None };
        for operand in operands {
            let quick = if self.variables.is_empty() { shortcut::test(operand, self.device) } else { None };
            let is_decided = match quick {
                Some(value) => self.meter.charge(shortcut::STEPS).map(|()| value == decisive)?,
                None => logic.is_decided_by(self.evaluate_in_place(operand))?,
            };
            if is_decided {
                return Ok(Value::Bool(decisive));
            }
        }
        logic.undecided()
    }

    fn lookup(&mut self, [container, key]: &'a [Expression; 2], mut lookup: Lookup) -> Outcome {
        let mut container = Some(self.evaluate_in_place(container)?);
        let key = self.evaluate(key)?;
        // After `a.?b`, every further lookup is optional too.
        if let Some(optional @ Value::Optional(_)) = &container {
            container = optional.as_optional()?;
            if lookup == Lookup::Required {
                lookup = Lookup::Optional;
            }
        }
        let found = match &container {
            Some(container) => self.member(container, &key)?,
            None => None,
        };
        match (lookup, found) {
            (Lookup::Required, Some(value)) => Ok(value),
            (Lookup::Test, found) => Ok(Value::Bool(found.is_some())),
            (Lookup::Optional, Some(value)) => Ok(Value::optional(Some(self.expanded(value)?))),
            (Lookup::Optional, None) => Ok(Value::Optional(None)),
            (Lookup::Required, None) => {
                self.meter.charge(2 * ALLOCATION + key.bulk())?;
                let is_list = matches!(container, Some(Value::List(_)));
                let problem = if is_list { "index out of bounds" } else { "no such key" };
                Err(Error::new(format!("{problem}: {}", library::to_text(&key)?)))
            }
        }
    }

    fn member(&mut self, container: &Value, key: &Value) -> Outcome<Option<Value>> {
        let device = self.device;
        Ok(match (container, key) {
            (Value::Device, Value::Text(field)) => match field.as_str() {
                "driver" => Some(Value::Text(device.driver.clone())),
                "attributes" => Some(Value::Domains(Section::Attributes)),
                "capacity" => Some(Value::Domains(Section::Capacity)),
                "allowMultipleAllocations" => Some(Value::Bool(device.allows_multiple_allocations)),
                _ => None,
            },
            // A domain that the device lacks is an empty map, although `in` does not find it.
            (Value::Domains(section), Value::Text(domain)) => Some(Value::Domain(*section, domain.clone())),
            (Value::Domain(Section::Attributes, domain), Value::Text(name)) => {
                self.meter.charge(device.attributes.len() / 4)?;
                device.attribute(domain, name).map(|found| self.attribute(found)).transpose()?
            }
            (Value::Domain(Section::Capacity, domain), Value::Text(name)) => {
                self.meter.charge(device.capacity.len() / 4)?;
                let found =
                    device.capacity.iter().find(|entry| entry.name == *name && entry.domain == *domain);
                found.map(|entry| Value::Quantity(entry.value))
            }
            (Value::Map(entries), _) => find_entry(entries, key, &mut self.meter)?.cloned(),
            (Value::List(items), Value::Int(at)) => {
                usize::try_from(*at).ok().and_then(|at| items.get(at)).cloned()
            }
            (Value::List(items), Value::Uint(at)) => {
                usize::try_from(*at).ok().and_then(|at| items.get(at)).cloned()
            }
            _ => return Err(Error::NoOverload),
        })
    }

    fn attribute(&mut self, attribute: &Attribute) -> Outcome {
        match attribute {
            Attribute::One(value) => self.scalar(value),
            Attribute::List(values) => {
                self.meter.charge(ALLOCATION + values.len())?;
                values.iter().map(|value| self.scalar(value)).collect::<Outcome<_>>().map(Value::List)
            }
        }
    }

    fn scalar(&mut self, scalar: &Scalar) -> Outcome {
        match scalar {
            Scalar::Int(number) => Ok(Value::Int(*number)),
            Scalar::Bool(flag) => Ok(Value::Bool(*flag)),
            Scalar::String(text) => Ok(Value::Text(text.clone())),
            Scalar::Version(text) => {
                self.meter.charge(ALLOCATION)?;
                library::version(text)
            }
        }
    }

    #[inline]
    fn expanded(&mut self, value: Value) -> Outcome {
        match value {
            Value::Device | Value::Domains(_) | Value::Domain(..) => self.build_map(&value),
            other => Ok(other),
        }
    }

    fn build_map(&mut self, part: &Value) -> Outcome {
        let names = |section: &Section| -> Vec<(&Str, &Str)> {
            match section {
                Section::Attributes => {
                    self.device.attributes.iter().map(|it| (&it.domain, &it.name)).collect()
                }
                Section::Capacity => self.device.capacity.iter().map(|it| (&it.domain, &it.name)).collect(),
            }
        };
        let mut keys: Vec<&str> = match part {
            Value::Domains(section) => {
                names(section).into_iter().map(|(domain, _)| domain.as_str()).collect()
            }
            Value::Domain(section, wanted) => {
                let in_domain = names(section).into_iter().filter(|(domain, _)| *domain == wanted);
                in_domain.map(|(_, name)| name.as_str()).collect()
            }
            _ => DEVICE_FIELDS.into(),
        };
        self.meter.charge(ALLOCATION * (2 + keys.len()))?;
        keys.sort_unstable();
        keys.dedup();
        let mut entries = Vec::new();
        for key in keys.into_iter().map(Value::text) {
            if let Some(value) = self.member(part, &key)? {
                entries.push((key, self.expanded(value)?));
            }
        }
        Ok(Value::Map(entries.into()))
    }

    fn call(&mut self, name: &str, arguments: &'a [Expression]) -> Outcome {
        // The fallback of an optional is evaluated only if it is needed.
        if let ("or" | "orValue", [optional, fallback]) = (name, arguments) {
            let optional = self.evaluate(optional)?;
            return match optional.as_optional()? {
                Some(value) => Ok(if name == "or" { optional } else { value }),
                None => self.evaluate(fallback),
            };
        }
        let mut values: SmallVec<[Value; 3]> = SmallVec::new();
        for argument in arguments {
            values.push(self.evaluate(argument)?);
        }
        library::call(name, &values, &mut self.meter)
    }

    fn bind(&mut self, binding: Binding, name: &'a Str, [value, body]: &'a [Expression; 2]) -> Outcome {
        let mut value = self.evaluate_in_place(value)?;
        if binding != Binding::Plain {
            let Some(inner) = value.as_optional()? else { return Ok(value) };
            value = inner;
        }
        self.variables.push((name, value));
        let result = self.evaluate(body);
        self.variables.pop();
        if binding == Binding::OptMap { Ok(Value::optional(Some(result?))) } else { result }
    }

    /// The body's value for one round of a loop, or `None` if the loop's filter skips the round.
    fn round(&mut self, comprehension: &'a Loop, values: [&Value; 2]) -> Outcome<Option<Value>> {
        self.meter.charge(2)?;
        let outer = self.variables.len();
        self.variables.extend(comprehension.variables.iter().zip(values.into_iter().cloned()));
        let is_kept = match &comprehension.filter {
            Some(filter) => self.evaluate(filter).and_then(|value| value.as_bool()),
            None => Ok(true),
        };
        let result = match is_kept {
            Ok(true) => self.evaluate(&comprehension.body).map(Some),
            other => other.map(|_| None),
        };
        self.variables.truncate(outer);
        result
    }

    fn comprehension(&mut self, comprehension: &'a Loop) -> Outcome {
        let range = self.evaluate(&comprehension.range)?;
        if !matches!(range, Value::List(_) | Value::Map(_)) {
            return Err(Error::NoOverload);
        }
        let rounds = (0..range.bulk()).map(|at| match &range {
            Value::Map(entries) => entries[at].clone(),
            Value::List(items) if comprehension.variables.len() == 2 => (Value::count(at), items[at].clone()),
            Value::List(items) => (items[at].clone(), Value::Null),
            _ => (Value::Null, Value::Null),
        });
        if matches!(comprehension.fold, Fold::All | Fold::Exists) {
            let mut logic = Logic { decisive: comprehension.fold == Fold::Exists, first_error: None };
            for (first, second) in rounds {
                let value = self.round(comprehension, [&first, &second]);
                if logic.is_decided_by(value.map(|value| value.unwrap_or(Value::Null)))? {
                    return Ok(Value::Bool(logic.decisive));
                }
            }
            return logic.undecided();
        }
        let mut results = Vec::new();
        for (first, second) in rounds {
            if let Some(value) = self.round(comprehension, [&first, &second])? {
                results.push((first, value));
            }
        }
        self.gather(comprehension.fold, results)
    }

    /// `results` pairs the first variable of each round with the body's value.
    fn gather(&mut self, fold: Fold, results: Vec<(Value, Value)>) -> Outcome {
        self.meter.charge(ALLOCATION + results.len())?;
        match fold {
            Fold::ToList => Ok(Value::List(results.into_iter().map(|(_, value)| value).collect())),
            Fold::ToMap => Ok(Value::Map(results.into())),
            Fold::SortBy => library::sorted_by_key(results, &mut self.meter),
            Fold::ToEntries => {
                let mut map = Vec::new();
                for (_, value) in results {
                    let Value::Map(entries) = value else { return Err(Error::NoOverload) };
                    for (key, value) in entries.iter().cloned() {
                        self.insert(&mut map, key, value)?;
                    }
                }
                Ok(Value::Map(map.into()))
            }
            Fold::Filter | Fold::ExistsOne | Fold::All | Fold::Exists => {
                let mut kept = Vec::new();
                for (element, value) in results {
                    if value.as_bool()? {
                        kept.push(element);
                    }
                }
                Ok(if fold == Fold::Filter { Value::List(kept.into()) } else { Value::Bool(kept.len() == 1) })
            }
        }
    }
}
