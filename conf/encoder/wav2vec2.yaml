# A pretrained encoder of the wav2vec 2.0 family. It needs: pip install 'mctrain[wav2vec2]'
kind: wav2vec2
name: facebook/wav2vec2-base-960h # on Hugging Face, or a folder
