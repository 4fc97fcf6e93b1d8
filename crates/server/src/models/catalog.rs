//! Finds a model by name, loads it on demand, and unloads the least recently used to make room.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use chaski::Adapters;
use tokio::sync::{Mutex, OwnedRwLockReadGuard, RwLock};
use tokio::task::spawn_blocking;

use super::loras::UsualScales;
use super::{Backend, Card, LoraCard, LoraScale, Source, listed_scales};
use crate::Residency;
use crate::error::{ApiError, ErrorKind, Result};

type Slot = Option<Box<dyn Backend>>;

/// What a request wants a model for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Any,
    Generate,
    Embed,
    Rank,
}

impl Need {
    /// What `card`'s model cannot do, if it does not meet this need.
    fn unmet_by(self, card: &Card) -> Option<&'static str> {
        match self {
            Self::Generate if !card.generates => Some("write text"),
            Self::Embed if !card.embeds => Some("give embeddings"),
            Self::Rank if !card.ranks => Some("rank documents"),
            _ => None,
        }
    }
}

struct Entry {
    source: Source,
    /// Requests hold it for reading. The lock is fair, so unloading waits only for those begun.
    slot: Arc<RwLock<Slot>>,
    last_used: AtomicU64,
    /// The model under the name of each of its LoRAs.
    adapted: Vec<Card>,
    usual_scales: UsualScales,
}

impl Entry {
    fn new(source: Source) -> Arc<Self> {
        let card = &source.card;
        let adapted =
            card.loras.iter().map(|lora| Card { name: lora.name.clone(), ..card.clone() }).collect();
        let usual_scales = UsualScales::of(&card.loras);
        Arc::new(Self { source, slot: Arc::default(), last_used: AtomicU64::new(0), adapted, usual_scales })
    }

    fn cards(&self) -> impl Iterator<Item = &Card> {
        [&self.source.card].into_iter().chain(&self.adapted)
    }

    fn lora_called(&self, name: Option<&str>) -> Option<usize> {
        self.adapted.iter().position(|card| name.is_some_and(|name| card.is_called(name)))
    }

    fn card(&self, lora: Option<usize>) -> &Card {
        lora.map_or(&self.source.card, |lora| &self.adapted[lora])
    }
}

/// A loaded model, which stays loaded while this lives.
pub struct Lease {
    entry: Arc<Entry>,
    backend: OwnedRwLockReadGuard<Slot, dyn Backend>,
    /// The adapter that it was asked for by the name of.
    lora: Option<usize>,
}

impl Lease {
    fn new(entry: &Arc<Entry>, slot: OwnedRwLockReadGuard<Slot>) -> Option<Self> {
        let backend = OwnedRwLockReadGuard::try_map(slot, |slot| slot.as_deref()).ok()?;
        Some(Self { entry: entry.clone(), backend, lora: None })
    }

    pub fn card(&self) -> &Card {
        self.entry.card(self.lora)
    }

    /// The adapters of a request with this `lora` field. As in llama-server, an empty list chooses nothing.
    pub fn choose_adapters(&self, listed: &[LoraScale]) -> Result<Adapters> {
        let loras = &self.card().loras;
        let mut scales = listed_scales(listed, loras.len())?;
        match (self.lora, listed) {
            (None, []) => scales.clone_from(&self.entry.usual_scales.lock()),
            (None, _) => {}
            (Some(lora), []) => scales[lora] = loras[lora].scale,
            (Some(_), _) => {
                return Err(ApiError::invalid("give either lora or an adapter's name as the model"));
            }
        }
        Ok(self.adapters().rescaled(&scales)?)
    }
}

impl Deref for Lease {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.backend
    }
}

pub struct Catalog {
    entries: Vec<Arc<Entry>>,
    residency: Residency,
    /// Held by whoever loads or unloads.
    changing: Arc<Mutex<()>>,
    clock: AtomicU64,
}

impl Catalog {
    pub fn new(sources: Vec<Source>, residency: Residency) -> Result<Self, String> {
        if sources.is_empty() {
            return Err("there is no model to serve".into());
        }
        let entries: Vec<_> = sources.into_iter().map(Entry::new).collect();
        let cards: Vec<_> = entries.iter().flat_map(|entry| entry.cards()).collect();
        for (index, card) in cards.iter().enumerate() {
            check_name(&card.name).map_err(|error| error.message)?;
            if cards[..index].iter().any(|earlier| earlier.is_called(&card.name)) {
                return Err(format!(
                    "two models are called {:?}: rename one with --alias, or rename an adapter's file",
                    card.name
                ));
            }
        }
        Ok(Self { entries, residency, changing: Arc::default(), clock: AtomicU64::new(1) })
    }

    /// The count of models, whatever adapters they have.
    pub fn models(&self) -> usize {
        self.entries.len()
    }

    /// Each model, under its own name and then under each of its adapters'.
    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        self.entries.iter().flat_map(|entry| entry.cards())
    }

    /// A model's LoRAs, and their scales for the requests that choose none.
    pub fn loras(&self, name: Option<&str>) -> Result<(&[LoraCard], &UsualScales)> {
        let entry = self.find(name, Need::Any)?;
        Ok((&entry.source.card.loras, &entry.usual_scales))
    }

    /// Refuses a name that is no adapter's, which the only model would otherwise answer to.
    pub fn check_lora(&self, name: &str) -> Result<()> {
        check_name(name)?;
        let found = self.entries.iter().find_map(|entry| entry.lora_called(Some(name)));
        found.map(drop).ok_or_else(|| ApiError::not_found(format!("adapter {name:?} not found")))
    }

    pub fn card(&self, name: Option<&str>) -> Result<&Card> {
        let entry = self.find(name, Need::Any)?;
        Ok(entry.card(entry.lora_called(name)))
    }

    /// The models in memory, without counting as a use of them.
    pub fn loaded(&self) -> impl Iterator<Item = Lease> {
        self.entries.iter().filter_map(|entry| Lease::new(entry, entry.slot.clone().try_read_owned().ok()?))
    }

    /// The context that a model has, if it is loaded.
    pub fn loaded_context(&self, card: &Card) -> Option<usize> {
        self.loaded()
            .find(|model| model.entry.cards().any(|own| own.name == card.name))
            .map(|model| model.context())
    }

    pub async fn lease(self: &Arc<Self>, name: Option<&str>, need: Need) -> Result<Lease> {
        let entry = self.find(name, need)?;
        Ok(Lease { lora: entry.lora_called(name), ..self.lease_entry(entry.clone()).await? })
    }

    async fn lease_entry(self: &Arc<Self>, entry: Arc<Entry>) -> Result<Lease> {
        entry.last_used.store(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        let if_loaded = || async { Lease::new(&entry, entry.slot.clone().read_owned().await) };
        if let Some(lease) = if_loaded().await {
            return Ok(lease);
        }
        let changing = self.changing.clone().lock_owned().await;
        if let Some(lease) = if_loaded().await {
            return Ok(lease);
        }
        // A load goes on if its caller leaves, so that a client that timed out finds it done.
        let catalog = self.clone();
        tokio::spawn(async move {
            let _changing = changing;
            catalog.load(entry).await
        })
        .await?
    }

    pub fn shut_down(&self) {
        self.loaded().for_each(|model| model.shutdown());
    }

    /// The only model answers to any name, since many clients have one fixed. Among several, a
    /// request may leave the name out when only one can do the job.
    fn find(&self, name: Option<&str>, need: Need) -> Result<&Arc<Entry>> {
        let name = name.filter(|name| !name.is_empty());
        name.map_or(Ok(()), check_name)?;
        let served = || self.cards().map(|card| card.name.as_str()).collect::<Vec<_>>().join(", ");
        let entry = match (&self.entries[..], name) {
            ([only], _) => only,
            (entries, Some(name)) => {
                (entries.iter().find(|entry| entry.cards().any(|card| card.is_called(name)))).ok_or_else(
                    || ApiError::not_found(format!("model {name:?} not found; there are: {}", served())),
                )?
            }
            (entries, None) => {
                let mut able = entries.iter().filter(|entry| need.unmet_by(&entry.source.card).is_none());
                (able.next().filter(|_| able.next().is_none()))
                    .ok_or_else(|| ApiError::invalid(format!("model must be one of: {}", served())))?
            }
        };
        match need.unmet_by(&entry.source.card) {
            Some(job) => {
                Err(ApiError::invalid(format!("the model {:?} cannot {job}", entry.source.card.name)))
            }
            None => Ok(entry),
        }
    }

    async fn load(&self, entry: Arc<Entry>) -> Result<Lease> {
        let card = &entry.source.card;
        while !self.has_room_for(card) && self.unload_one().await? {}
        let began = Instant::now();
        let backend = loop {
            let loading = entry.clone();
            match spawn_blocking(move || (loading.source.load)()).await? {
                Ok(backend) => break backend,
                // Caches and other programs may have grown since the budget was set.
                Err(error)
                    if matches!(error.downcast_ref(), Some(chaski::Error::DoesNotFit { .. }))
                        && self.unload_one().await? => {}
                Err(error) => {
                    let message = format!("cannot load {}: {error:#}", card.name);
                    // The only model's failure ends the server, which says why.
                    return Err(match self.entries.len() {
                        1 => ApiError::new(ErrorKind::Internal, message),
                        _ => ApiError::internal(message),
                    });
                }
            }
        };
        tracing::info!("loaded {} in {:.2} s", card.name, began.elapsed().as_secs_f64());
        let mut slot = entry.slot.clone().write_owned().await;
        *slot = Some(backend);
        Ok(Lease::new(&entry, slot.downgrade()).expect("the slot was just filled"))
    }

    fn has_room_for(&self, card: &Card) -> bool {
        let loaded: Vec<u64> = self.loaded().map(|model| model.card().memory).collect();
        self.residency.models.is_none_or(|most| loaded.len() < most)
            && self.residency.bytes.is_none_or(|most| loaded.iter().sum::<u64>() + card.memory <= most)
    }

    /// Unloads the idle model that was used longest ago, or else waits for a busy one. False if
    /// none is loaded.
    async fn unload_one(&self) -> Result<bool> {
        let loaded: Vec<_> = self.loaded().map(|model| model.entry).collect();
        let rank =
            |entry: &Arc<Entry>| (entry.slot.try_write().is_err(), entry.last_used.load(Ordering::Relaxed));
        let Some(entry) = loaded.into_iter().min_by_key(rank) else { return Ok(false) };
        let backend = entry.slot.write().await.take();
        spawn_blocking(move || backend.into_iter().for_each(|backend| backend.shutdown())).await?;
        tracing::info!("unloaded {}", entry.source.card.name);
        Ok(true)
    }
}

/// Names are only ever compared, never opened, but one that looks like an escape is a mistake.
fn check_name(name: &str) -> Result<()> {
    if name.contains("..") || name.contains(char::is_control) {
        return Err(ApiError::invalid(format!(
            "the model name {name:?} may not hold \"..\" or control characters"
        )));
    }
    Ok(())
}
