"""Ordinary scripts for image models. The argument chooses one."""

import sys

import torch
from torch.utils.data import DataLoader, TensorDataset


def resnet(stops_early=False, fine_tunes=False, **options):
    import lightning
    import torchvision
    from lightning.pytorch.callbacks import BackboneFinetuning, EarlyStopping

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torchvision.models.resnet50(num_classes=10)
            if fine_tunes:
                self.backbone = self.net.layer1

        def training_step(self, batch, _):
            images, labels = batch
            scores = self.net(images)
            loss = torch.nn.functional.cross_entropy(scores, labels)
            accuracy = (scores.argmax(1) == labels).float().mean()
            self.log_dict({"loss": loss, "accuracy": accuracy}, prog_bar=True)
            return loss

        def validation_step(self, batch, _):
            self.log("val_loss", torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

        def configure_optimizers(self):
            trained = [weight for weight in self.parameters() if weight.requires_grad]
            return torch.optim.SGD(trained, lr=0.1, momentum=0.9)

    data = TensorDataset(torch.randn(64, 3, 224, 224), torch.randint(10, (64,)))
    callbacks = [EarlyStopping("val_loss", patience=1)] if stops_early else []
    callbacks += [BackboneFinetuning(5)] if fine_tunes else []
    trainer = lightning.Trainer(max_epochs=9, precision="16-mixed", callbacks=callbacks, **options)
    trainer.fit(Classifier(), DataLoader(data, 32, shuffle=True), DataLoader(data, 32))


def early_stop():
    resnet(stops_early=True)


def late_validation():
    resnet(num_sanity_val_steps=0, check_val_every_n_epoch=5)


def fine_tuning():
    resnet(fine_tunes=True)


def sdxl():
    import diffusers

    with torch.device("meta"):
        unet = diffusers.UNet2DConditionModel(
            block_out_channels=(320, 640, 1280),
            down_block_types=("DownBlock2D", *["CrossAttnDownBlock2D"] * 2),
            up_block_types=(*["CrossAttnUpBlock2D"] * 2, "UpBlock2D"),
            transformer_layers_per_block=(1, 2, 10),
            attention_head_dim=(5, 10, 20),
            cross_attention_dim=2048,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=2816,
            sample_size=128,
        )
        vae = diffusers.AutoencoderKL(
            block_out_channels=(128, 256, 512, 512),
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            layers_per_block=2,
        )
    parts = {"unet": unet, "vae": vae}
    for name, part in parts.items():
        part.save_config(name)
        parts[name] = type(part).from_pretrained(name, torch_dtype=torch.float16)
    absent = dict.fromkeys(["text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2"])
    scheduler = diffusers.EulerDiscreteScheduler()
    pipeline = diffusers.StableDiffusionXLPipeline(**parts, **absent, scheduler=scheduler)
    text, pooled = torch.randn(1, 77, 2048), torch.randn(1, 1280)
    result = pipeline.to("cuda")(
        prompt_embeds=text.half().cuda(),
        pooled_prompt_embeds=pooled.half().cuda(),
        num_inference_steps=2,
    )
    result.images[0].save("image.png")


globals()[sys.argv[1]]()
