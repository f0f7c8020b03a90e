//! Registry entries, adapters, protection zones and service points.

use crate::object::objects;
use crate::{Address, Endpoint, Evd, Object, Result, load};
use dat_api::*;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;

const ASYNC_EVENTS: DAT_COUNT = 64;

/// One line of dat.conf, as the registry lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub major: u32,
    pub minor: u32,
    pub thread_safe: bool,
}

pub fn entries() -> Result<Vec<Entry>> {
    load()?;
    let mut count = 0;
    // With no room this call fails, yet stores the count.
    let _ = call!(dat_registry_list_providers(0, &mut count, null_mut()));
    let mut infos = vec![DAT_PROVIDER_INFO::default(); count.max(1) as usize];
    let mut pointers: Vec<_> = infos.iter_mut().map(std::ptr::from_mut).collect();
    call!(dat_registry_list_providers(pointers.len() as DAT_COUNT, &mut count, pointers.as_mut_ptr()))?;
    let entry = |info: &DAT_PROVIDER_INFO| Entry {
        name: text(&info.ia_name),
        major: info.dapl_version_major,
        minor: info.dapl_version_minor,
        thread_safe: info.is_thread_safe != DAT_FALSE,
    };
    Ok(infos.iter().take(count as usize).map(entry).collect())
}

fn text(field: &[c_char]) -> String {
    let bytes: Vec<u8> = field.iter().map(|byte| byte.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// All that `dat_ia_query` tells, with its strings copied.
pub struct Attributes {
    pub adapter: DAT_IA_ATTR,
    pub provider: DAT_PROVIDER_ATTR,
    pub address: Address,
    pub named: Vec<(String, String)>,
}

impl Attributes {
    /// # Safety
    /// A query filled both structures, and its adapter is still open.
    unsafe fn copy(adapter: DAT_IA_ATTR, provider: DAT_PROVIDER_ATTR) -> Self {
        // SAFETY: the provider keeps the address, the list and the strings in it while the adapter is open.
        unsafe {
            let string = |text| CStr::from_ptr(text).to_string_lossy().into_owned();
            let named = (0..provider.num_provider_specific_attr as usize)
                .map(|index| *provider.provider_specific_attr.add(index))
                .map(|attribute| (string(attribute.name), string(attribute.value)))
                .collect();
            Self { address: Address::from_raw(adapter.ia_address_ptr), adapter, provider, named }
        }
    }

    /// The attributes of an entry, through the extension that opens no adapter.
    pub fn of_entry(name: &str) -> Result<Self> {
        load()?;
        let name = CString::new(name).unwrap_or_default();
        let mut handle = null_mut();
        let mut adapter = Default::default();
        let mut provider = Default::default();
        let words = [
            name.as_ptr() as u64,
            &raw mut handle as u64,
            DAT_IA_FIELD_ALL,
            &raw mut adapter as u64,
            DAT_PROVIDER_FIELD_ALL,
            &raw mut provider as u64,
        ];
        call!(dat_extension_op(null_mut(), DAT_IB_OPEN_QUERY_OP, &words))?;
        // SAFETY: the query succeeded and has not been closed.
        let attributes = unsafe { Self::copy(adapter, provider) };
        call!(dat_extension_op(handle, DAT_IB_CLOSE_QUERY_OP, &[])).map(|()| attributes)
    }

    pub fn adapter_name(&self) -> String {
        text(&self.adapter.adapter_name)
    }

    pub fn provider_name(&self) -> String {
        text(&self.provider.provider_name)
    }

    pub fn named(&self, name: &str) -> Option<&str> {
        self.named.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Whether the named attribute is `TRUE`.
    pub fn has(&self, name: &str) -> bool {
        self.named(name) == Some("TRUE")
    }
}

#[derive(Clone)]
pub struct Adapter {
    object: Object,
    asynchronous: usize,
}

#[derive(Clone)]
pub struct Zone {
    object: Object,
    pub adapter: Adapter,
}

/// A public or reserved service point.
#[derive(Clone)]
pub struct Listener {
    object: Object,
    pub qualifier: DAT_CONN_QUAL,
}

objects!(Adapter, Zone, Listener);

impl Adapter {
    /// Opens `name` as the C headers would: DAT 2.0, not thread safe.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_entry(&Entry { name: name.into(), major: 2, minor: 0, thread_safe: false })
    }

    pub fn open_entry(entry: &Entry) -> Result<Self> {
        load()?;
        let name = CString::new(entry.name.as_str()).unwrap_or_default();
        let major = entry.major;
        let minor = entry.minor;
        let thread_safe = entry.thread_safe.into();
        let mut evd = null_mut();
        let object = Object::create(
            [],
            |ia| call!(dat_ia_openv(name.as_ptr(), ASYNC_EVENTS, &mut evd, ia, major, minor, thread_safe)),
            |ia| call!(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG)),
        )?;
        Ok(Self { object, asynchronous: evd as usize })
    }

    pub fn close(&self, flags: DAT_CLOSE_FLAGS) -> Result<()> {
        self.free_with(|ia| call!(dat_ia_close(ia, flags)))
    }

    pub fn attributes(&self) -> Result<Attributes> {
        let mut evd = null_mut();
        let mut adapter = Default::default();
        let mut provider = Default::default();
        let ia = self.handle();
        call!(dat_ia_query(ia, &mut evd, DAT_IA_FIELD_ALL, &mut adapter, DAT_PROVIDER_FIELD_ALL, &mut provider))?;
        // SAFETY: the query succeeded, and `self` keeps the adapter open.
        Ok(unsafe { Attributes::copy(adapter, provider) })
    }

    pub fn address(&self) -> Result<Address> {
        Ok(self.attributes()?.address)
    }

    /// The asynchronous EVD, which belongs to the adapter.
    pub fn errors(&self) -> Evd {
        Evd::borrowed(self, self.asynchronous as DAT_HANDLE)
    }

    pub fn zone(&self) -> Result<Zone> {
        let object =
            Object::create([&self.object], |pz| call!(dat_pz_create(self.handle(), pz)), |pz| call!(dat_pz_free(pz)))?;
        Ok(Zone { object, adapter: self.clone() })
    }

    /// Listens on `qualifier`, or on any that is free.
    pub fn listen(&self, qualifier: Option<DAT_CONN_QUAL>, requests: &Evd) -> Result<Listener> {
        self.listen_with(qualifier, requests, DAT_PSP_CONSUMER_FLAG)
    }

    pub fn listen_with(&self, wanted: Option<DAT_CONN_QUAL>, requests: &Evd, flags: DAT_PSP_FLAGS) -> Result<Listener> {
        let ia = self.handle();
        let evd = requests.handle();
        let mut qualifier = wanted.unwrap_or(0);
        let create = |psp: &mut _| match wanted {
            Some(_) => call!(dat_psp_create(ia, qualifier, evd, flags, psp)),
            None => call!(dat_psp_create_any(ia, &mut qualifier, evd, flags, psp)),
        };
        let object = Object::create([&self.object, requests], create, |psp| call!(dat_psp_free(psp)))?;
        Ok(Listener { object, qualifier })
    }

    /// Listens for one connection to `endpoint`.
    pub fn reserve(&self, qualifier: DAT_CONN_QUAL, endpoint: &Endpoint, requests: &Evd) -> Result<Listener> {
        let object = Object::create(
            [&self.object, endpoint, requests],
            |rsp| call!(dat_rsp_create(self.handle(), qualifier, endpoint.handle(), requests.handle(), rsp)),
            |rsp| call!(dat_rsp_free(rsp)),
        )?;
        Ok(Listener { object, qualifier })
    }
}
