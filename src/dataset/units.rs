//! What a variable's physical values count.

use crate::time::calendar::Calendar;
use crate::time::units::TimeUnits;
use crate::units::UnitFormula;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Units {
    text: Option<String>,
    /// The calendar's name as the input spells it. The calendar may be unknown.
    calendar: Option<String>,
    time: Option<TimeUnits>,
}

impl Units {
    pub fn new(text: Option<&str>, calendar: Option<&str>) -> Self {
        let time = text.and_then(|text| TimeUnits::parse(text, calendar));
        Self { text: text.map(str::to_owned), calendar: calendar.map(str::to_owned), time }
    }

    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// Whether both are one unit, however it is spelled. As in CF, a variable without units holds pure numbers.
    pub fn is_same(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|units| units.text().unwrap_or(""));
        own == theirs || UnitFormula::parse(own).size_in(&UnitFormula::parse(theirs)) == Some(1.0)
    }

    pub fn calendar_name(&self) -> Option<&str> {
        self.calendar.as_deref()
    }

    /// The units of time. `None` unless the values are times, in a unit and a calendar that are known.
    pub fn time(&self) -> Option<TimeUnits> {
        self.time
    }

    /// The text of the units, if it counts from a date but cannot be read, as with months.
    pub fn unknown_time(&self) -> Option<&str> {
        self.text().filter(|text| self.time.is_none() && text.contains(" since "))
    }

    /// Other units of time in the same calendar. `usual` is the calendar to use if none is stated.
    pub fn with_time(&self, text: &str, usual: Option<Calendar>) -> Self {
        Self::new(Some(text), self.calendar_name().or(usual.map(Calendar::name)))
    }
}
