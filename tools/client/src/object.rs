use crate::Result;
use dat_api::DAT_HANDLE;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A shared handle. It is freed when the last clone goes, before the objects that it was made from.
#[derive(Clone)]
pub struct Object(Arc<Owned>);

struct Owned {
    handle: usize,
    release: fn(DAT_HANDLE) -> Result<()>,
    freed: AtomicBool,
    parents: Vec<Object>,
}

impl Object {
    /// Owns the handle that `create` stores.
    pub(crate) fn create<'a>(
        parents: impl IntoIterator<Item = &'a Object>,
        create: impl FnOnce(&mut DAT_HANDLE) -> Result<()>,
        release: fn(DAT_HANDLE) -> Result<()>,
    ) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        create(&mut handle).map(|()| Self::new(parents, handle, release))
    }

    pub(crate) fn new<'a>(
        parents: impl IntoIterator<Item = &'a Object>,
        handle: DAT_HANDLE,
        release: fn(DAT_HANDLE) -> Result<()>,
    ) -> Self {
        let parents = parents.into_iter().cloned().collect();
        Self(Arc::new(Owned { handle: handle as usize, release, freed: AtomicBool::new(false), parents }))
    }

    /// Null once the object has been freed, because OFED follows a stale handle.
    #[inline]
    pub fn handle(&self) -> DAT_HANDLE {
        if self.0.freed.load(Relaxed) { std::ptr::null_mut() } else { self.0.handle as DAT_HANDLE }
    }

    /// Frees the object now, for a caller that wants the outcome.
    pub fn free(&self) -> Result<()> {
        self.free_with(self.0.release)
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.0.is_gone()
    }

    pub(crate) fn free_with(&self, release: impl FnOnce(DAT_HANDLE) -> Result<()>) -> Result<()> {
        release(self.handle())?;
        self.0.freed.store(true, Relaxed);
        Ok(())
    }
}

impl Owned {
    /// The first parent leads to the adapter, whose close frees everything.
    fn is_gone(&self) -> bool {
        self.freed.load(Relaxed) || self.parents.first().is_some_and(|parent| parent.0.is_gone())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.is_gone() {
            let _ = (self.release)(self.handle as DAT_HANDLE);
        }
    }
}

pub(crate) fn handle_or_null(object: Option<&Object>) -> DAT_HANDLE {
    object.map_or(std::ptr::null_mut(), Object::handle)
}

/// Gives each type the methods of the [`Object`] in its `object` field.
macro_rules! objects {
    ($($name:ty),*) => {$(
        impl std::ops::Deref for $name {
            type Target = $crate::Object;

            fn deref(&self) -> &Self::Target {
                &self.object
            }
        }
    )*};
}
pub(crate) use objects;
