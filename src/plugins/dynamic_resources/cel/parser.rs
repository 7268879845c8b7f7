//! Builds the syntax tree by recursive descent.

use std::iter::Peekable;

use super::expression::{Expression, Item, Lookup};
use super::lexer::Token;
use super::operators::Operator;
use super::value::Value;
use crate::model::Str;

/// The parser recurses once for each bracket, and the evaluator once for each level of the tree. These limits
/// keep both well within a thread's stack.
const MAX_BRACKETS: usize = 64;
const MAX_HEIGHT: usize = 250;

type Parsed<T = Expression> = Result<T, String>;

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    brackets: usize,
    /// The height of the tallest tree that has been built since [`Parser::measured`] last reset it.
    height: usize,
}

pub fn parse(tokens: Vec<Token>) -> Parsed {
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), brackets: 0, height: 0 };
    let expression = parser.expression()?;
    match parser.tokens.next() {
        None => Ok(expression),
        extra => Err(unexpected(extra)),
    }
}

fn unexpected(token: Option<Token>) -> String {
    match token {
        None => "unexpected end of the expression".into(),
        Some(Token::Name(name)) => format!("unexpected name {name}"),
        Some(Token::Symbol(symbol)) => format!("unexpected {symbol}"),
        Some(Token::Magnitude(_) | Token::Literal(_)) => "unexpected literal".into(),
    }
}

fn too_deep() -> String {
    "the expression is nested too deeply".into()
}

impl Parser {
    fn accept(&mut self, wanted: &str) -> bool {
        self.tokens.next_if(|token| matches!(token, Token::Symbol(symbol) if *symbol == wanted)).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.accept(wanted) { Ok(()) } else { Err(unexpected(self.tokens.next())) }
    }

    fn name(&mut self) -> Parsed<Str> {
        match self.tokens.next() {
            Some(Token::Name(name)) => Ok(name),
            other => Err(unexpected(other)),
        }
    }

    /// Parses a subtree, whose height starts from nothing and then counts towards that of its parent.
    fn measured(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        let siblings = std::mem::take(&mut self.height);
        let subtree = parse(self)?;
        self.height = self.height.max(siblings);
        Ok(subtree)
    }

    /// Counts a new node above all that has been parsed of the current subtree.
    fn raised(&mut self, node: Expression) -> Parsed {
        self.height += 1;
        if self.height > MAX_HEIGHT { Err(too_deep()) } else { Ok(node) }
    }

    fn expression(&mut self) -> Parsed {
        self.brackets += 1;
        if self.brackets > MAX_BRACKETS {
            return Err(too_deep());
        }
        let expression = self.measured(Self::conditional)?;
        self.brackets -= 1;
        Ok(expression)
    }

    fn conditional(&mut self) -> Parsed {
        let condition = self.logic(true)?;
        if !self.accept("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        self.raised(Expression::Conditional(Box::new([condition, then, otherwise])))
    }

    /// A run of `||` if `true` is decisive, and otherwise of `&&`, which binds more tightly.
    fn logic(&mut self, decisive: bool) -> Parsed {
        let mut operands = Vec::new();
        loop {
            operands
                .push(self.measured(|parser| if decisive { parser.logic(false) } else { parser.binary(0) })?);
            if !self.accept(if decisive { "||" } else { "&&" }) {
                break;
            }
        }
        if operands.len() == 1 {
            Ok(operands.remove(0))
        } else {
            self.raised(Expression::Logic { decisive, operands })
        }
    }

    fn binary(&mut self, least_precedence: u8) -> Parsed {
        let mut left = self.unary()?;
        while let Some(Token::Symbol(symbol)) = self.tokens.peek()
            && let Some(operator) = Operator::parse(symbol)
            && operator.precedence() >= least_precedence
        {
            self.tokens.next();
            let right = self.measured(|parser| parser.binary(operator.precedence() + 1))?;
            left = self.raised(Expression::Binary(operator, Box::new([left, right])))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        let mut signs = Vec::new();
        while let Some(sign) = ["!", "-"].into_iter().find(|sign| self.accept(sign)) {
            signs.push(sign);
        }
        let mut operand = if let Some(&Token::Magnitude(magnitude)) = self.tokens.peek() {
            self.tokens.next();
            let sign = if signs.pop_if(|sign| *sign == "-").is_some() { -1 } else { 1 };
            let number =
                i64::try_from(sign * i128::from(magnitude)).map_err(|_| "a number is out of range")?;
            Expression::Literal(Value::Int(number))
        } else {
            self.primary()?
        };
        operand = self.suffixes(operand)?;
        for sign in signs.into_iter().rev() {
            operand = self.raised(Expression::Call(sign.into(), vec![operand]))?;
        }
        Ok(operand)
    }

    /// Any fields, methods and indexes after an operand.
    fn suffixes(&mut self, mut operand: Expression) -> Parsed {
        loop {
            let is_field = self.accept(".");
            if !is_field && !self.accept("[") {
                return Ok(operand);
            }
            let lookup = if self.accept("?") { Lookup::Optional } else { Lookup::Required };
            let node = if is_field {
                let name = self.name()?;
                if self.accept("(") {
                    operand.method(name, self.separated(")", Self::expression)?)?
                } else {
                    Expression::Lookup(Box::new([operand, Expression::Literal(Value::Text(name))]), lookup)
                }
            } else {
                let key = self.expression()?;
                self.expect("]")?;
                Expression::Lookup(Box::new([operand, key]), lookup)
            };
            operand = self.raised(node)?;
        }
    }

    fn primary(&mut self) -> Parsed {
        // A leading dot names the root scope, which is the only one.
        self.accept(".");
        let node = match self.tokens.next() {
            Some(Token::Literal(value)) => Expression::Literal(value),
            Some(Token::Name(name)) if self.accept("(") => {
                Expression::function(name, self.separated(")", Self::expression)?)?
            }
            Some(Token::Name(name)) => Expression::Variable(name),
            Some(Token::Symbol("(")) => {
                let inner = self.expression()?;
                self.expect(")")?;
                inner
            }
            Some(Token::Symbol("[")) => Expression::list(self.separated("]", Self::element)?),
            Some(Token::Symbol("{")) => Expression::Map(self.separated("}", Self::entry)?),
            other => return Err(unexpected(other)),
        };
        self.raised(node)
    }

    fn element(&mut self) -> Parsed<Item> {
        let is_optional = self.accept("?");
        Ok(Item { value: self.expression()?, is_optional })
    }

    fn entry(&mut self) -> Parsed<(Expression, Item)> {
        let is_optional = self.accept("?");
        let key = self.expression()?;
        self.expect(":")?;
        Ok((key, Item { value: self.expression()?, is_optional }))
    }

    /// Parts with commas between them, up to and including the closing bracket.
    fn separated<T>(&mut self, close: &str, part: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut parts = Vec::new();
        while !self.accept(close) {
            parts.push(part(self)?);
            if !self.accept(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(parts)
    }
}
