//! Where in the program a call was made.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use candor_base::codec::wire;

use super::reader::Reader;
use super::{Frame, RankStatus, Stacks, Wait};

/// For all files together. What is not resolved by then is shown by its address.
const TIME_LIMIT: Duration = Duration::from_millis(1200);
const TIME_LIMIT_WHILE_ENDING: Duration = Duration::from_millis(500);
const MOST_ADDRESSES: usize = 1024;

wire! {
    #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Site {
        pub function: Option<String>,
        /// A path and a line.
        pub source: Option<(String, u32)>,
    }
}

wire! {
    /// Where a call was made, as a rank can tell without debug information.
    #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Caller {
        pub frames: Vec<Frame>,
        /// A path and a line of Python.
        pub script: Option<(String, u32)>,
    }
}

impl Caller {
    pub fn label(&self, sites: &Sites) -> String {
        match self.script {
            Some(_) => Site { function: None, source: self.script.clone() }.label(None),
            None => sites.label(&self.frames),
        }
    }
}

/// Whether a file of Python is the program's, and not part of the interpreter or a package.
pub fn is_own_script(path: &str) -> bool {
    let installed = ["/lib/python3", "/lib64/python3", "-packages/", "<frozen "];
    !installed.iter().any(|part| path.contains(part))
}

impl Site {
    /// The parameters of a C++ function can fill a screen.
    pub fn short_function(&self) -> Option<String> {
        let function = self.function.as_ref()?;
        let name = function.split('(').next().filter(|name| !name.is_empty()).unwrap_or(function);
        Some(format!("{name:.60}"))
    }

    /// `train.c:88`, or else the function in its file, or else the file and the address.
    pub fn label(&self, object: Option<(&Path, u64)>) -> String {
        match (&self.source, self.short_function(), object) {
            (Some((path, line)), ..) => format!("{}:{line}", file_name(path.as_ref())),
            (_, Some(function), Some((file, _))) => format!("{function} in {}", file_name(file)),
            (_, None, Some((file, address))) => format!("{}+{address:#x}", file_name(file)),
            (_, function, None) => function.unwrap_or_default(),
        }
    }
}

#[derive(Default)]
pub struct Sites {
    native: HashMap<Frame, Site>,
    /// Of each rank whose one wait was called from Python.
    python: HashMap<u32, Site>,
    stacks: Stacks,
}

impl Sites {
    pub fn of(snapshot: &[RankStatus], stacks: Stacks) -> Self {
        let mut in_mpi = HashMap::<u32, Vec<_>>::new();
        for (stack, ranks) in stacks.iter().filter(|(stack, _)| stack.is_in_mpi) {
            ranks.iter().for_each(|&rank| in_mpi.entry(rank).or_default().push(stack));
        }
        // Among several threads, nothing tells which stack is whose.
        let python = |status: &RankStatus| match (status.waits(), &in_mpi.get(&status.rank)?[..]) {
            ([_], [stack]) => Some((status.rank, stack.python_site()?.clone())),
            _ => None,
        };
        let python: HashMap<_, _> = snapshot.iter().filter_map(python).collect();
        let others = snapshot.iter().filter(|status| !python.contains_key(&status.rank));
        let callers = others.flat_map(RankStatus::waits).map(|wait| &wait.frames[..]);
        let native = Self::resolve(callers, TIME_LIMIT).native;
        Self { native, python, stacks }
    }

    pub fn of_callers<'a>(callers: impl IntoIterator<Item = &'a [Frame]>) -> Self {
        Self::resolve(callers, TIME_LIMIT)
    }

    /// A line to follow an error that ends the job, if it is known where the call was made.
    pub fn postscript(frames: &[Frame]) -> String {
        match Self::resolve([frames], TIME_LIMIT_WHILE_ENDING).label(frames) {
            label if label.is_empty() => label,
            label => format!("\n  called from {label}"),
        }
    }

    fn resolve<'a>(callers: impl IntoIterator<Item = &'a [Frame]>, limit: Duration) -> Self {
        // Executables first: they matter most, and libraries can be huge.
        let order =
            |frame: &'a Frame| ((!frame.is_executable, &frame.object, frame.address), frame);
        let wanted: BTreeMap<_, _> =
            callers.into_iter().flat_map(Self::candidates).map(order).collect();
        let frames = || wanted.values().copied().take(MOST_ADDRESSES);
        let pairs =
            frames().flat_map(|it| [it.object.clone().into(), it.address.to_string().into()]);
        let arguments = ["sites".into()].into_iter().chain(pairs);
        let start = || Reader::start(arguments, Instant::now() + limit).ok();
        let found = (!wanted.is_empty()).then(start).flatten().map_or(Vec::new(), Reader::finish);
        Self { native: frames().cloned().zip(found).collect(), ..Self::default() }
    }

    /// The caller, and those further up that are in the program itself.
    pub fn candidates(frames: &[Frame]) -> impl Iterator<Item = &Frame> + Clone {
        let further = frames.iter().skip(1).filter(|frame| frame.is_executable);
        // An interpreter's lines say nothing of the script.
        let is_python = |frame: &&Frame| {
            file_name(&frame.object).to_string().trim_start_matches("lib").starts_with("python")
        };
        frames.first().into_iter().chain(further).filter(move |frame| !is_python(frame))
    }

    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// The frame that best says where a call was made: the nearest with a source line, if any has one.
    pub fn choose<'a>(&'a self, frames: &'a [Frame]) -> Option<(&'a Frame, Option<&'a Site>)> {
        let mut known = Self::candidates(frames).map(|frame| (frame, self.native.get(frame)));
        let has_source = |(_, site): &(_, Option<&Site>)| site.is_some_and(|s| s.source.is_some());
        known.clone().find(has_source).or_else(|| known.next())
    }

    pub fn python_site_of(&self, rank: u32) -> Option<&Site> {
        self.python.get(&rank)
    }

    pub fn label_of(&self, rank: u32, wait: &Wait) -> String {
        match (&wait.source, self.python_site_of(rank)) {
            (Some((path, line)), _) => format!("{path}:{line}"),
            (None, Some(site)) => site.label(None),
            (None, None) => self.label(&wait.frames),
        }
    }

    pub fn label(&self, frames: &[Frame]) -> String {
        self.choose(frames).map_or(String::new(), |(frame, site)| {
            site.unwrap_or(&Site::default()).label(Some((&frame.object, frame.address)))
        })
    }
}

fn file_name(path: &Path) -> impl fmt::Display {
    path.file_name().unwrap_or_default().display()
}
