// What the browser keeps. Each conversation has its own key, so two tabs do not undo each other.

const PREFIX = "chaski.v1.";
const CONVERSATION = `${PREFIX}conversation.`;

function read(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

export const settings = {
  get: () => read(`${PREFIX}settings`) ?? {},
  update: (changes) => localStorage.setItem(`${PREFIX}settings`, JSON.stringify({ ...settings.get(), ...changes })),
};

export const apiKey = {
  get: () => sessionStorage.getItem(`${PREFIX}key`) ?? "",
  set: (key) => sessionStorage.setItem(`${PREFIX}key`, key),
};

export const conversations = {
  create: () => ({ id: crypto.getRandomValues(new Uint32Array(2)).join("-"), messages: [] }),
  get: (id) => read(CONVERSATION + id),
  remove: (id) => localStorage.removeItem(CONVERSATION + id),
  save(conversation) {
    localStorage.setItem(CONVERSATION + conversation.id, JSON.stringify({ ...conversation, updated: Date.now() }));
  },
  newestFirst() {
    const stored = Object.keys(localStorage).filter((key) => key.startsWith(CONVERSATION)).map(read);
    return stored.filter((entry) => entry?.messages?.length).sort((a, b) => b.updated - a.updated);
  },
};
