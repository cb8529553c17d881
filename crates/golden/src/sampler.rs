//! Makes values of any type by posing as a deserializer, and notes their shapes and their postcard bytes.
//!
//! `serde-reflection` finds shapes too, but gives no bytes, and allows no two types of one name.

use std::any::type_name;
use std::collections::{BTreeSet, VecDeque};

use serde::de::value::{Error, U32Deserializer};
use serde::de::{DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Gives `visit` a line for `T` and for each struct and variant within it, with a value that holds it.
pub fn explore<T: Serialize + Deserialize<'static>>(name: &str, mut visit: impl FnMut(&T, String)) {
    let (mut plans, mut seen) = (VecDeque::from([Vec::new()]), BTreeSet::new());
    while let Some(plan) = plans.pop_front() {
        let mut sampler = Sampler { plan, ..Sampler::default() };
        let value = match T::deserialize(&mut sampler) {
            // A variant that holds an empty enum only keeps a position.
            Err(_) if matches!(sampler.enums.last(), Some((_, 0))) => continue,
            value => value.unwrap_or_else(|error| panic!("{name}: {error}")),
        };
        assert_eq!(
            postcard::to_stdvec(&value).as_ref(),
            Ok(&sampler.bytes),
            "{name} is not written as it is read"
        );
        let shape = sampler.shapes.concat();
        sampler.note_line((type_name::<T>(), None), format!("{name}: {shape}"), 0);
        // Only the first line of a type is sure to have the first variant of every enum within.
        for (_, line) in sampler.lines.into_iter().filter(|(item, _)| seen.insert(*item)) {
            visit(&value, line);
        }
        let mut explored = BTreeSet::new();
        for (position, &(of_type, count)) in sampler.enums.iter().enumerate().skip(sampler.plan.len()) {
            let mut earlier = sampler.plan.clone();
            earlier.resize(position, 0);
            let variants = (1..count).filter(|&variant| !seen.contains(&(of_type, Some(variant))));
            let variants = variants.filter(|&variant| explored.insert((of_type, variant)));
            plans.extend(variants.map(|variant| [&earlier[..], &[variant]].concat()));
        }
    }
}

/// A type's full name, and which of its variants is meant. A struct counts as one variant, and the root as none.
type Item = (&'static str, Option<u32>);

/// Every option is `Some`, and every sequence has one element. A number is too large for the next smaller type.
#[derive(Default)]
struct Sampler {
    /// The variant to take of each enum that is met. After those, it takes the first.
    plan: Vec<u32>,
    /// Those that were met, with their numbers of variants.
    enums: Vec<(&'static str, u32)>,
    bytes: Vec<u8>,
    /// Of the values that are finished, while the one around them is not.
    shapes: Vec<String>,
    lines: Vec<(Item, String)>,
}

impl Sampler {
    fn write(&mut self, value: impl Serialize) {
        self.bytes.extend(postcard::to_stdvec(&value).expect("a plain value"));
    }

    fn note_line(&mut self, item: Item, declaration: String, first_byte: usize) {
        let hex: String = self.bytes[first_byte..].iter().map(|byte| format!("{byte:02x}")).collect();
        self.lines.push((item, format!("{declaration} = {hex}")));
    }

    /// Has `read` take some values, and makes one shape of theirs.
    fn compound<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
        combine: impl FnOnce(Vec<String>) -> String,
    ) -> Result<T, Error> {
        let first = self.shapes.len();
        let value = read(self)?;
        let shape = combine(self.shapes.split_off(first));
        self.shapes.push(shape);
        Ok(value)
    }

    fn fields<V: Visitor<'static>>(&mut self, names: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.compound(
            |sampler| visitor.visit_seq(Elements { sampler, left: names.len() }),
            |shapes| {
                let fields: Vec<_> =
                    names.iter().zip(shapes).map(|(name, shape)| format!("{name}: {shape}")).collect();
                format!(" {{ {} }}", fields.join(", "))
            },
        )
    }

    /// Gives a struct or a variant a line of its own, and leaves the type's name as its shape.
    fn named<T>(
        &mut self,
        name: &str,
        variant: Option<(u32, &str)>,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let first_byte = self.bytes.len();
        let value = self.compound(read, |shapes| shapes.concat())?;
        let body = self.shapes.pop().expect("a compound leaves a shape");
        let (index, suffix) =
            variant.map_or((0, String::new()), |(index, name)| (index, format!("::{name}")));
        self.note_line((type_name::<T>(), Some(index)), format!("{name}{suffix}{body}"), first_byte);
        self.shapes.push(name.into());
        Ok(value)
    }
}

fn tuple_shape(shapes: Vec<String>) -> String {
    match &shapes[..] {
        [first, _, _, _, ..] if shapes.iter().all(|shape| shape == first) => {
            format!("[{first}; {}]", shapes.len())
        }
        _ => format!("({})", shapes.join(", ")),
    }
}

macro_rules! leaves {
    ($($method:ident, $visit:ident, $shape:literal, $value:expr;)*) => {$(
        fn $method<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
            self.write($value);
            self.shapes.push($shape.into());
            visitor.$visit($value)
        }
    )*};
}

impl Deserializer<'static> for &mut Sampler {
    type Error = Error;

    leaves! {
        deserialize_bool, visit_bool, "bool", true;
        deserialize_u8, visit_u8, "u8", 1_u8 << 7;
        deserialize_u16, visit_u16, "u16", 1_u16 << 8;
        deserialize_u32, visit_u32, "u32", 1_u32 << 16;
        deserialize_u64, visit_u64, "u64", 1_u64 << 32;
        deserialize_u128, visit_u128, "u128", 1_u128 << 64;
        deserialize_i32, visit_i32, "i32", -1_i32 << 16;
        deserialize_i64, visit_i64, "i64", -1_i64 << 32;
        deserialize_f64, visit_f64, "f64", 1.5_f64;
        deserialize_str, visit_borrowed_str, "str", "s";
        deserialize_string, visit_borrowed_str, "str", "s";
        deserialize_bytes, visit_borrowed_bytes, "bytes", b"b".as_slice();
        deserialize_byte_buf, visit_borrowed_bytes, "bytes", b"b".as_slice();
    }

    fn deserialize_unit<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        self.compound(|_| visitor.visit_unit(), tuple_shape)
    }

    fn deserialize_option<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        self.write(true);
        self.compound(|sampler| visitor.visit_some(sampler), |shapes| format!("{}?", shapes.concat()))
    }

    fn deserialize_seq<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        self.write(1_usize);
        let read = |sampler: &mut Sampler| visitor.visit_seq(Elements { sampler, left: 1 });
        self.compound(read, |shapes| format!("[{}]", shapes.concat()))
    }

    fn deserialize_map<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Error> {
        self.write(1_usize);
        let read = |sampler: &mut Sampler| visitor.visit_map(Elements { sampler, left: 1 });
        self.compound(read, |shapes| format!("{{{}}}", shapes.join(": ")))
    }

    fn deserialize_tuple<V: Visitor<'static>>(self, left: usize, visitor: V) -> Result<V::Value, Error> {
        self.compound(|sampler| visitor.visit_seq(Elements { sampler, left }), tuple_shape)
    }

    fn deserialize_unit_struct<V: Visitor<'static>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, None, |_| visitor.visit_unit())
    }

    fn deserialize_newtype_struct<V: Visitor<'static>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, None, |sampler| {
            sampler.compound(|sampler| visitor.visit_newtype_struct(sampler), tuple_shape)
        })
    }

    fn deserialize_tuple_struct<V: Visitor<'static>>(
        self,
        name: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, None, |sampler| sampler.deserialize_tuple(length, visitor))
    }

    fn deserialize_struct<V: Visitor<'static>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, None, |sampler| sampler.fields(fields, visitor))
    }

    fn deserialize_enum<V: Visitor<'static>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let index = self.plan.get(self.enums.len()).copied().unwrap_or(0);
        self.enums.push((type_name::<V::Value>(), variants.len() as u32));
        let variant =
            variants.get(index as usize).ok_or_else(|| serde::de::Error::custom("an empty enum"))?;
        self.named(name, Some((index, variant)), |sampler| {
            sampler.write(index);
            visitor.visit_enum(Variant { sampler, index })
        })
    }

    fn deserialize_any<V: Visitor<'static>>(self, _: V) -> Result<V::Value, Error> {
        Err(serde::de::Error::custom(format!("there is no sample of {}", type_name::<V::Value>())))
    }

    serde::forward_to_deserialize_any! { <V: Visitor<'static>> i8 i16 f32 char identifier ignored_any }

    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Elements<'a> {
    sampler: &'a mut Sampler,
    left: usize,
}

impl SeqAccess<'static> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'static>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.sampler).map(Some)
    }
}

impl MapAccess<'static> for Elements<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'static>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'static>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.sampler)
    }
}

struct Variant<'a> {
    sampler: &'a mut Sampler,
    index: u32,
}

impl EnumAccess<'static> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'static>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(U32Deserializer::<Error>::new(self.index))?, self))
    }
}

impl VariantAccess<'static> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'static>>(self, seed: S) -> Result<S::Value, Error> {
        self.sampler.compound(|sampler| seed.deserialize(sampler), tuple_shape)
    }

    fn tuple_variant<V: Visitor<'static>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.sampler.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'static>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.sampler.fields(fields, visitor)
    }
}
