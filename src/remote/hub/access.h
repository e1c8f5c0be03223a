/* How a model on the hub is named, and how much of it a job needs on this disk. */
#ifndef TP_REMOTE_HUB_ACCESS_H
#define TP_REMOTE_HUB_ACCESS_H

#define TP_HUB_PREFIX "hf:"

typedef enum tp_hub_access {
    TP_HUB_DOWNLOAD, /* all that the model needs goes into the Hugging Face cache */
    TP_HUB_STREAM,   /* only the small files do; weights that are not there yet stay on the server */
    TP_HUB_PEEK, /* the same without the tokenizer and its like, but downloading where ranges cannot serve */
} tp_hub_access;

#endif
