//! The options of models, engines and contexts.

use std::path::PathBuf;

use super::{Options, invalid};
use crate::{
    ContextOptions, Devices, DiskCache, EngineOptions, Head, KvType, Model, ModelOptions, Offload, Result,
    Workload,
};

impl Options {
    /// How to open and load a model.
    pub fn model(&mut self) -> Result<ModelOptions> {
        let mut model = ModelOptions {
            quantize: self.parsed("quantize")?,
            context: self.get("context")?,
            threads: self.get("threads")?,
            chat_template: self.get("chat_template")?,
            memory: self.get("memory")?,
            offload: self.offload()?,
            ..ModelOptions::default()
        };
        self.read("mmap", &mut model.mmap)?;
        self.read("mlock", &mut model.mlock)?;
        self.read("copy_per_node", &mut model.copy_per_node)?;
        // A name or a path is valid Jinja too, and would be every chat's whole prompt.
        if model.chat_template.as_ref().is_some_and(|source| !source.contains("{{") && !source.contains("{%"))
        {
            return Err(invalid("chat_template", "it holds no Jinja: give the template's source"));
        }
        model.head = match self.get("head") {
            Ok(None | Some(true)) => Head::Found,
            Ok(Some(false)) => Head::None,
            Err(_) => self.get("head")?.map_or(Head::Found, Head::At),
        };
        Ok(model)
    }

    fn offload(&mut self) -> Result<Offload> {
        // A number alone is an index, and a negative count is "as many as fit" or "all".
        let devices = match self.get::<usize>("device") {
            Ok(index) => index.map(|index| Devices::Named(vec![index.to_string()])),
            Err(_) => self.parsed("device")?,
        };
        let cpu_experts =
            self.get::<i64>("cpu_experts")?.map_or(0, |count| count.try_into().unwrap_or(usize::MAX));
        Ok(Offload {
            devices: devices.unwrap_or_default(),
            layers: self.get::<i64>("gpu_layers")?.and_then(|layers| layers.try_into().ok()),
            split: self.get("tensor_split")?.unwrap_or_default(),
            cpu_experts,
            memory: self.get("gpu_memory")?,
            cooperative_matrices: self.get("cooperative_matrices")?.unwrap_or_default(),
        })
    }

    /// The sizes to estimate memory for. By default, one sequence of `context` tokens.
    pub fn workload(&mut self, context: usize) -> Result<Workload> {
        let mut workload = Workload { kv: self.kv()?, ..Workload::new(context) };
        let Workload { context, sequences, batch, .. } = &mut workload;
        for (name, size) in [("context", context), ("sequences", sequences), ("batch", batch)] {
            self.read(name, size)?;
            if *size == 0 {
                return Err(invalid(name, "it must be at least 1"));
            }
        }
        Ok(workload)
    }

    /// The sizes of a context.
    pub fn context(&mut self) -> Result<ContextOptions> {
        let mut context = ContextOptions {
            context: self.get("context")?,
            threads: self.get("threads")?,
            kv: self.kv()?,
            ..ContextOptions::default()
        };
        self.read("batch", &mut context.batch)?;
        Ok(context)
    }

    /// The sizes of an engine on `model`. A draft model is loaded now.
    pub fn engine(&mut self, model: &Model) -> Result<EngineOptions> {
        let cores = self.texts("cores")?.into_iter().flatten().map(|list| list.parse());
        let mut engine = EngineOptions {
            context: self.get("context")?,
            threads: self.get("threads")?,
            parallel: self.get("parallel")?,
            kv: self.kv()?,
            reuse_bytes: self.get("reuse_bytes")?,
            workers: self.get("workers")?,
            cores: cores.collect::<Result<_, _>>().map_err(|error| invalid("cores", error))?,
            disk_cache: self.disk_cache()?,
            ..EngineOptions::default()
        };
        self.read("queue", &mut engine.queue)?;
        self.read("batch", &mut engine.batch)?;
        self.read("speculation", &mut engine.speculation.built_in)?;
        if let Some(draft) = self.get::<PathBuf>("draft")? {
            let own = model.info().options().clone();
            let loading = ModelOptions { head: Head::None, quantize: None, chat_template: None, ..own };
            engine.speculation.draft_model = Some(Model::load_with(draft, &loading)?);
        }
        Ok(engine)
    }

    fn kv(&mut self) -> Result<KvType> {
        Ok(self.choice("kv", &[("f16", KvType::F16), ("q8_0", KvType::Q8_0)])?.unwrap_or_default())
    }

    fn disk_cache(&mut self) -> Result<Option<DiskCache>> {
        match (self.get("disk_cache")?, self.get("disk_cache_bytes")?) {
            (None, Some(_)) => Err(invalid("disk_cache_bytes", "it needs \"disk_cache\"")),
            (folder, bytes) => {
                Ok(folder
                    .map(|folder| DiskCache { folder, bytes: bytes.unwrap_or(DiskCache::default().bytes) }))
            }
        }
    }
}
