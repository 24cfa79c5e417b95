"""What `auto` means for tables: an ensemble whose encoding and regularization are chosen on validation."""

from .schema import Budget, DatasetPreset, EnsemblePreset, MlpPreset, StudyPreset

TABLE = DatasetPreset(
    study=StudyPreset(Budget(steps=4000, batch_size=512), sigmas=(0.03, 0.1, 0.3, 1, 3, 10), eval_interval=200),
    mlp=MlpPreset(
        encodings=("periodic",),
        budget=Budget(steps=1000, batch_size=512),
        reference_sample_count=16_384,
        weight_decay_scale=0.14,
        raw_lr_scale=0.5,
        sigma_step=3,
        fourier_precision="bfloat16",
    ),
    ensemble=EnsemblePreset(
        encodings=("periodic", "ple"),
        inverse_regularizations=(1 / 3, 1, 3, 9),
        depth=3,
        features=48,
        width=(64, 96),
        batch_size=(512, 1024),
        large_from_samples=24_000,
        member_count_range=(4, 8),
        fewer_members_from_samples=20_000,
        min_member_parameters=4000,
        epochs=36,
        min_steps=100,
        lr=0.1,
        full_lr_steps=1000,
        encoding_lr_scale=3.0,
        weight_decay_samples=7000,
        max_weight_decay=0.8,
    ),
    is_noisy=True,
)
