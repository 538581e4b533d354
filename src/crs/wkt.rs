//! Well-known text for coordinate reference systems, as a tree. Versions 1 and 2 and ESRI's dialect share this syntax.

const MAX_DEPTH: usize = 32;
pub(super) const IDS: &[&str] = &["AUTHORITY", "ID"];
/// The nodes that only tell people what a CRS is for.
pub(super) const REMARKS: &[&str] = &["USAGE", "SCOPE", "AREA", "BBOX", "REMARK"];

/// Text as a value of WKT.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "'"))
}

/// One node of WKT: `KEYWORD[values, children]`.
pub(super) struct Wkt<'a> {
    /// The keyword, in capitals.
    pub keyword: String,
    /// Numbers, words, and text without its quotes.
    pub values: Vec<&'a str>,
    pub children: Vec<Wkt<'a>>,
}

impl<'a> Wkt<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        Some(Self::parse_first(text)?.0)
    }

    /// The first node, and the text after it. ESRI puts a vertical CRS there.
    pub fn parse_first(text: &'a str) -> Option<(Self, &'a str)> {
        let (keyword, rest) = text.split_once(['[', '('])?;
        Self::members(keyword, rest, 0)
    }

    /// Reads up to the closing bracket, and gives the text after it.
    fn members(keyword: &str, mut rest: &'a str, depth: usize) -> Option<(Self, &'a str)> {
        let mut node = Self { keyword: keyword.trim().to_ascii_uppercase(), values: Vec::new(), children: Vec::new() };
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if let Some(after) = rest.strip_prefix([']', ')']) {
                return Some((node, after));
            }
            if let Some(quoted) = rest.strip_prefix('"') {
                let (text, after) = quoted.split_once('"')?;
                node.values.push(text);
                rest = after;
                continue;
            }
            let (word, after) = rest.split_at(rest.find([',', '[', '(', ']', ')'])?);
            match after.strip_prefix(['[', '(']) {
                Some(_) if depth == MAX_DEPTH => return None,
                Some(inside) => {
                    let (child, after) = Self::members(word, inside, depth + 1)?;
                    node.children.push(child);
                    rest = after;
                }
                None => {
                    node.values.push(word.trim());
                    rest = after;
                }
            }
        }
    }

    pub fn is(&self, keywords: &[&str]) -> bool {
        keywords.contains(&self.keyword.as_str())
    }

    /// The nodes at any depth that have one of these keywords, in the order of the text.
    pub fn find(&self, keywords: &[&str]) -> Vec<&Self> {
        if self.is(keywords) {
            vec![self]
        } else {
            self.children.iter().flat_map(|child| child.find(keywords)).collect()
        }
    }

    /// The first child that has one of these keywords.
    pub fn child(&self, keywords: &[&str]) -> Option<&Self> {
        self.children.iter().find(|child| child.is(keywords))
    }

    /// Whether each child has one of these keywords, or only names or describes the node.
    pub fn has_only(&self, keywords: &[&[&str]]) -> bool {
        let is_expected = |child: &Self| keywords.iter().any(|keywords| child.is(keywords));
        self.children.iter().all(|child| is_expected(child) || child.is(IDS) || child.is(REMARKS))
    }

    /// The node's own EPSG code.
    pub fn code(&self) -> Option<u32> {
        let id = self.children.iter().find(|child| child.is(IDS) && child.name().eq_ignore_ascii_case("EPSG"))?;
        id.values.get(1)?.parse().ok()
    }

    /// The value at this place, if it is a finite number.
    pub fn number_at(&self, place: usize) -> Option<f64> {
        self.values.get(place)?.parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub fn name(&self) -> &'a str {
        self.values.first().copied().unwrap_or("")
    }

    /// The number that follows the name.
    pub fn number(&self) -> Option<f64> {
        self.values.get(1)?.parse().ok()
    }
}
