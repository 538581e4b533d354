//! Well-known text for coordinate reference systems, as a tree. Versions 1 and 2 and ESRI's dialect share this syntax.

const MAX_DEPTH: usize = 32;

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
        let (keyword, rest) = text.split_once(['[', '('])?;
        Some(Self::members(keyword, rest, 0)?.0)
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

    pub fn name(&self) -> &'a str {
        self.values.first().copied().unwrap_or("")
    }

    /// The number that follows the name.
    pub fn number(&self) -> Option<f64> {
        self.values.get(1)?.parse().ok()
    }
}
